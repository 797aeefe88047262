// One case's figures: a row for each measure, and a column for each agent or size.
export type Measure = readonly [title: string, unit?: string];

/** Takes one sample. */
export type Column = (measure: Measure, value: number) => void;

export interface Row {
  title: string;
  unit: string;
  samples: Record<string, number[]>;
}

/** A column of one column's medians over another's. */
export interface Ratio {
  title: string;
  of: string;
  to: string;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)]! + sorted[Math.floor(sorted.length / 2)]!) / 2;
}

export function round(value: number): string {
  return (Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(2))).toLocaleString("en");
}

export function ratioOf({ samples }: Row, { of, to }: Ratio): number | undefined {
  const ratio = samples[of] && samples[to] && median(samples[of]) / median(samples[to]);
  return ratio && Number.isFinite(ratio) ? ratio : undefined;
}

function cell(values: readonly number[] | undefined, unit: string): string {
  if (!values) return "";
  const [least, most] = [round(Math.min(...values)), round(Math.max(...values))];
  return `${round(median(values))} ${unit}`.trim() + (least === most ? "" : ` (${least} to ${most})`);
}

export class Sheet {
  readonly rows: Row[] = [];
  readonly columns: string[] = [];
  readonly ratios: Ratio[] = [];

  constructor(readonly title: string) {}

  column(name: string): Column {
    this.columns.push(name);
    return ([title, unit = ""], value) => {
      if (!this.rows.some((row) => row.title === title)) this.rows.push({ title, unit, samples: {} });
      (this.rows.find((row) => row.title === title)!.samples[name] ??= []).push(value);
    };
  }

  /** In Markdown. */
  table(): string {
    const head = ["Measure", ...this.columns, ...this.ratios.map(({ title }) => title)];
    const rows = this.rows.map((row) => [
      row.title,
      ...this.columns.map((name) => cell(row.samples[name], row.unit)),
      ...this.ratios.map((ratio) => ratioOf(row, ratio)).map((times) => (times ? round(times) : "")),
    ]);
    const widths = head.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]!.length)));
    const line = (cells: string[]) => `| ${cells.map((text, column) => text.padEnd(widths[column]!)).join(" | ")} |`;
    return [head, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
  }
}

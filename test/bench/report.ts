import { MEASURES, type Samples } from "./measures.js";

export interface Results {
  holdfast: Samples;
  python: Samples;
  floor: Samples;
}

type Name = keyof typeof MEASURES;
const NAMES = Object.keys(MEASURES) as Name[];

function median(values: readonly number[] = []): number | undefined {
  const sorted = values.toSorted((a, b) => a - b);
  const [low, high] = [sorted[Math.floor((sorted.length - 1) / 2)], sorted[Math.floor(sorted.length / 2)]];
  return low === undefined ? undefined : (low + high!) / 2;
}

const round = (value: number) => Number(value.toPrecision(value >= 1000 ? 6 : 3)).toLocaleString("en");

function cell(values: readonly number[] | undefined, unit: string): string {
  if (!values) return "";
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return `${round(median(values)!)} ${unit}`.trim() + (least < most ? ` (${round(least)} to ${round(most)})` : "");
}

/** How many times better holdfast is. The Python agent has no mark, so ACTIVE stands in for it. */
function ratio({ holdfast, python }: Results, name: Name): number | undefined {
  const [ours, theirs] = [median(holdfast[name]), median(python[name === "allInstalled" ? "allActive" : name])];
  return ours && theirs ? theirs / ours : undefined;
}

export function table(results: Results): string {
  const rows = NAMES.map((name) => {
    const [title, unit] = MEASURES[name];
    const times = ratio(results, name);
    return [
      title,
      cell(results.python[name], unit),
      cell(results.holdfast[name], unit),
      times ? round(times) : "",
      cell(results.floor[name], unit),
    ];
  });
  const head = ["Measure", "Python agent", "holdfast", "Ratio", "Floor"];
  const widths = head.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column]!.length)));
  const line = (cells: string[]) => `| ${cells.map((text, column) => text.padEnd(widths[column]!)).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
}

/** The ratios as bars from 1, on a logarithmic scale. */
export function chart(results: Results, title: string): string {
  const bars = NAMES.flatMap((name) =>
    ratio(results, name) ? { label: MEASURES[name][0], times: ratio(results, name)! } : [],
  );
  const [origin, decade, step] = [400, 150, 26];
  const rows = bars.map(({ label, times }, row) => {
    const [y, length] = [44 + row * step, Math.log10(times) * decade];
    return `<text x="10" y="${y + 14}">${label}</text>
<rect x="${origin + Math.min(length, 0)}" y="${y}" width="${Math.max(Math.abs(length), 1)}" height="18" fill="${times >= 1 ? "#2a7f62" : "#b3412e"}"/>
<text x="${origin + Math.max(length, 0) + 6}" y="${y + 14}">${round(times)}×</text>`;
  });
  const height = 54 + bars.length * step;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="${height}" font-family="sans-serif" font-size="13">
<rect width="800" height="${height}" fill="white"/>
<text x="10" y="24" font-weight="bold">${title}</text>
${rows.join("\n")}
</svg>
`;
}

// All that a command prints goes through here, so that no outside text can steer a terminal.
import { oneLine } from "../util/one-line.js";

export interface Format {
  readonly json?: boolean;
}

export function print(lines: readonly string[], stream: NodeJS.WritableStream = process.stdout): void {
  if (lines.length > 0) stream.write(`${lines.map(oneLine).join("\n")}\n`);
}

export function show<T>({ json }: Format, value: T, render: (value: T) => string[]): void {
  print(json ? JSON.stringify(value, null, 2).split("\n") : render(value));
}

/** Tells a person what is being waited for. Numbers that count up rewrite the line, or in a log are left out. */
export class Progress {
  private last = "";
  private readonly live = process.stderr.isTTY;

  constructor(private readonly format: Format) {}

  say(text: string): void {
    const gist = this.live ? text : text.replace(/\d+/g, "");
    if (this.format.json || gist === this.last) return;
    this.last = gist;
    if (this.live) process.stderr.write(`\r\x1b[K${oneLine(text).slice(0, (process.stderr.columns || 80) - 1)}`);
    else print([text], process.stderr);
  }

  end(): void {
    if (this.live && this.last !== "") process.stderr.write("\r\x1b[K");
  }
}

export function columns(rows: readonly (readonly string[])[], indent = ""): string[] {
  const cells = rows.map((row) => row.map(oneLine));
  const widths: number[] = [];
  // The last cell of a row may be long without pushing the others apart.
  for (const row of cells) row.slice(0, -1).forEach((cell, i) => (widths[i] = Math.max(widths[i] ?? 0, cell.length)));
  return cells.map((row) => (indent + row.map((cell, i) => cell.padEnd(widths[i] ?? 0)).join("  ")).trimEnd());
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

export function duration(ms: number): string {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

import type { Log } from "./log.js";

interface Part {
  readonly what: string;
  readonly reason: string;
}

/** One object must not fill the log. */
const MOST_LINES = 10;

/** Warns of each part of `whole` that is left out now and was not before. */
export function sayLeftOut(log: Log, whole: string, before: readonly Part[] = [], now: readonly Part[] = []): void {
  if (now.length === 0 || now === before) return;
  const lineOf = ({ what, reason }: Part): string => `Left out of ${whole}: ${what}: ${reason}`;
  const said = new Set(before.map(lineOf));
  const lines = now.map(lineOf).filter((line) => !said.has(line));
  for (const line of lines.slice(0, MOST_LINES)) log.warn(line);
  if (lines.length > MOST_LINES) log.warn(`Left out of ${whole}: ${lines.length - MOST_LINES} more parts`);
}

import type { Log } from "./log.js";

interface Part {
  readonly what: string;
  readonly reason: string;
}

/** One object must not fill the log. */
const MOST_LINES = 10;

/** Warns of each part of `object` that is left out now and was not before. */
export function logLeftOut(log: Log, object: string, before: readonly Part[] = [], now: readonly Part[] = []): void {
  if (now.length === 0 || now === before) return;
  const lineOf = ({ what, reason }: Part): string => `Left out of ${object}: ${what}: ${reason}`;
  const logged = new Set(before.map(lineOf));
  const news = now.filter((part) => !logged.has(lineOf(part)));
  for (const part of news.slice(0, MOST_LINES)) log.warn(lineOf(part), { event: "left-out", object, ...part });
  if (news.length > MOST_LINES) log.warn(`Left out of ${object}: ${news.length - MOST_LINES} more parts`);
}

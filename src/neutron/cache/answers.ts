import { isDeepStrictEqual } from "node:util";
import type { Log } from "../../util/log.js";
import { type Answer, lastGood, type LeftOut } from "../../model/resources.js";
import type { Uuid } from "../../model/values.js";

/** One map of `Resources`. An unchanged answer keeps its identity, and an unreadable one keeps the last good value. */
export class Answers<T> {
  readonly map = new Map<Uuid, Answer<T>>();

  constructor(
    private readonly what: string,
    private readonly log: Log,
    private readonly onChange: (before: Answer<T> | undefined, after: Answer<T> | undefined) => void,
  ) {}

  set(id: Uuid, news: Answer<T>): void {
    const before = this.map.get(id);
    const good = lastGood(before);
    let after = news;
    if (news.kind === "unreadable") {
      const known = before?.kind === "unreadable" && before.reason === news.reason;
      if (!known) this.log.warn(`cannot read ${this.what} ${id}: ${news.reason}`);
      const last = news.last === undefined || isDeepStrictEqual(news.last, good) ? good : news.last;
      if (known && last === good) return;
      if (last !== undefined) after = { ...news, last };
    } else if (news.kind === "absent") {
      if (before?.kind === "absent") return;
    } else {
      const said = before?.kind === "found" ? before.leftOut : undefined;
      logLeftOut(this.log, `${this.what} ${id}`, said, news.leftOut);
      if (good !== undefined && isDeepStrictEqual(news.value, good)) {
        if (before?.kind === "found" && isDeepStrictEqual(said, news.leftOut)) return;
        after = { ...news, value: good };
      }
    }
    this.map.set(id, after);
    this.onChange(before, after);
  }

  delete(id: Uuid): void {
    const before = this.map.get(id);
    if (this.map.delete(id)) this.onChange(before, undefined);
  }
}

/** One object must not fill the log. */
const MOST_LINES = 10;

/** Warns of each part of `object` that is left out now and was not before. */
export function logLeftOut(
  log: Log,
  object: string,
  before: readonly LeftOut[] = [],
  now: readonly LeftOut[] = [],
): void {
  if (now.length === 0 || now === before) return;
  const lineOf = ({ what, reason }: LeftOut): string => `Left out of ${object}: ${what}: ${reason}`;
  const logged = new Set(before.map(lineOf));
  const news = now.filter((part) => !logged.has(lineOf(part)));
  for (const part of news.slice(0, MOST_LINES)) log.warn(lineOf(part), { event: "left-out", object, ...part });
  if (news.length > MOST_LINES) log.warn(`Left out of ${object}: ${news.length - MOST_LINES} more parts`);
}

import { isDeepStrictEqual } from "node:util";
import type { Log } from "../../util/log.js";
import { type Answer, lastGood } from "../../model/resources.js";
import { logLeftOut } from "../../util/left-out.js";
import type { Uuid } from "../../model/values.js";

/** One of the Cloud's maps. It keeps an answer's identity while it is unchanged, and a value once it turns unreadable. */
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

// The newly plugged ports that still lack an answer. Their pulls go ahead of the rest.
import type { Uuid } from "../../model/values.js";
import { pause } from "../../util/backoff.js";

/** A port's three small pulls take far less, unless each must share a worker with a large one. */
const LEAD_MS = 1000;

export class Newcomers {
  readonly ids = new Set<Uuid>();
  private lead: { readonly over: Promise<void>; readonly answered: AbortController } | undefined;

  /** If there are any: resolves once they have their answers, or have had their time. */
  giveWay(): Promise<void> | undefined {
    if (this.ids.size === 0) return undefined;
    const answered = new AbortController();
    return (this.lead ??= { answered, over: pause(LEAD_MS, answered.signal) }).over;
  }

  clear(): void {
    this.ids.clear();
    this.lead?.answered.abort();
    this.lead = undefined;
  }
}

// Takes lines at any pace, and writes them within the rate limit. A full disk costs lines, and holds up nothing else.
import { orFailure } from "../../util/errors.js";
import type { Entry } from "./output.js";
import { Throttle } from "./throttle.js";

const LONGEST_TICK_MS = 50;
/** Each batch for syslog starts a process. */
const BATCH_MS = 250;
const MOST_UNWRITTEN = 10_000;

export class Writer {
  /** Why the last batch was not written. */
  failure: string | undefined;
  private readonly throttle: Throttle<Entry>;
  private unwritten: Entry[] = [];
  private ticking = false;
  private writing = false;

  constructor(
    { rate, burst }: { readonly rate: number; readonly burst: number },
    private readonly write: (entries: Entry[]) => Promise<void>,
    private readonly onFailureChange: () => void,
  ) {
    this.throttle = new Throttle(rate, burst);
  }

  add(sender: string, entry: Entry): void {
    this.throttle.add(sender, entry);
    this.admit();
  }

  /** With nothing to write, this still shows whether the file can be opened. */
  async flush(): Promise<void> {
    if (this.writing) return;
    this.writing = true;
    const batch = this.unwritten.splice(0);
    const failure = (await orFailure(this.write(batch)))?.message;
    if (failure !== undefined) this.unwritten = [...batch, ...this.unwritten].slice(-MOST_UNWRITTEN);
    const changed = failure !== this.failure;
    this.failure = failure;
    if (changed) this.onFailureChange();
    const next = (): void => {
      this.writing = false;
      if (this.unwritten.length > 0 || failure !== undefined) void this.flush();
    };
    setTimeout(next, failure === undefined ? BATCH_MS : 8 * BATCH_MS).unref();
  }

  private admit(): void {
    for (const entry of this.throttle.take()) if (this.unwritten.length < MOST_UNWRITTEN) this.unwritten.push(entry);
    if (this.unwritten.length > 0) void this.flush();
    if (this.throttle.waiting === 0 || this.ticking) return;
    this.ticking = true;
    const tick = (): void => {
      this.ticking = false;
      this.admit();
    };
    setTimeout(tick, Math.min(this.throttle.fillMs / 2, LONGEST_TICK_MS)).unref();
  }
}

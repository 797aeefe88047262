import type { Log } from "../log/log.js";
import type { Overdue } from "../util/backlog.js";
import { pause, type Backoff } from "../util/backoff.js";
import { isForeseen } from "./world.js";

/** Runs one pass at a time, whenever work is due. A pass that fails for a foreseen reason is tried again. */
export class Loop {
  /** Why the last pass failed, if it did. */
  failure: string | undefined;
  /** When the pass that is under way began, by `performance.now`. */
  busySince: number | undefined;
  private due = true;
  /** Since when work has waited: that of the passes that have begun, and that of the next. */
  private readonly since: { begun?: number; next?: number } = {};
  private resume: (() => void) | undefined;
  private timer: NodeJS.Timeout | undefined;
  private resting = new AbortController();

  constructor(
    private readonly job: string,
    private readonly pass: () => Promise<void>,
    private readonly backoff: Backoff,
    private readonly log: Log,
  ) {}

  /** Whether the last pass succeeded, and no input has come since it began. */
  get settled(): boolean {
    return !this.due && this.failure === undefined;
  }

  get oldestDue(): Overdue | undefined {
    const since = this.since.begun ?? this.since.next;
    const why = this.failure === undefined ? "" : ` (${this.failure})`;
    return since === undefined ? undefined : { what: `the work to ${this.job}${why}`, since };
  }

  /** Of several delays the latest to be asked for counts: a pass asks again for those that it still needs. */
  wake(afterMs?: number): void {
    if (afterMs !== undefined) {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.wake(), afterMs).unref();
      return;
    }
    this.due = true;
    this.since.next ??= performance.now();
    this.resume?.();
  }

  /** Also cuts a back-off short: for when its cause is known to be gone. */
  hurry(): void {
    this.resting.abort();
    this.wake();
  }

  async run(signal: AbortSignal, afterPass: () => void): Promise<void> {
    signal.addEventListener("abort", () => this.hurry());
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      if (!this.due) {
        await new Promise<void>((resolve) => (this.resume = resolve));
        continue;
      }
      this.due = false;
      this.resting = new AbortController();
      this.busySince = performance.now();
      this.since.begun ??= this.since.next ?? this.busySince;
      this.since.next = undefined;
      const failure = await this.attempt();
      this.busySince = undefined;
      if (stopped()) return;
      if (failure !== undefined && failure !== this.failure) this.log.warn(`Cannot ${this.job} yet: ${failure}`);
      this.failure = failure;
      if (failure === undefined) this.since.begun = undefined;
      afterPass();
      if (failure === undefined) this.backoff.reset();
      else {
        this.due = true;
        await pause(this.backoff.nextMs(), this.resting.signal);
      }
    }
  }

  private async attempt(): Promise<string | undefined> {
    try {
      await this.pass();
      return undefined;
    } catch (error) {
      if (isForeseen(error)) return error.message;
      throw error;
    }
  }
}

// Answering clients must leave the agent time for its own work, however many of them ask.
import { pause } from "../util/backoff.js";

/** Work goes on without a break until it has added up to this. */
const SLICE_MS = 10;
const LONGEST_REST_MS = 1000;

/** Runs jobs one at a time, in order, and then waits for as long as they have taken. */
export class Pace {
  private readonly waiting = new Set<() => Promise<void>>();
  private working = false;
  private spentMs = 0;

  /** Begins at once if nothing is in the way. A job whose signal is aborted before its turn is dropped. */
  run(job: () => unknown, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return Promise.resolve();
    return new Promise((resolve, reject) => {
      const drop = (): void => {
        this.waiting.delete(start);
        resolve();
      };
      const start = async (): Promise<void> => {
        signal.removeEventListener("abort", drop);
        await new Promise((done) => done(job())).then(() => resolve(), reject);
      };
      signal.addEventListener("abort", drop);
      this.waiting.add(start);
      if (!this.working) void this.work();
    });
  }

  private async work(): Promise<void> {
    this.working = true;
    for (const start of this.waiting) {
      this.waiting.delete(start);
      const began = performance.now();
      await start();
      this.spentMs += performance.now() - began;
      if (this.spentMs < SLICE_MS) continue;
      await pause(Math.min(this.spentMs, LONGEST_REST_MS));
      this.spentMs = 0;
    }
    this.working = false;
  }
}

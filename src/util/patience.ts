import { pause } from "./backoff.js";

/**
 * For calls that are made one after another. A slow call is left running while the next begins, and each call that
 * is still running doubles the wait for the next. So a lost call holds nobody up, and a slow server is not swamped.
 */
export class Patience {
  private running = 0;

  constructor(private readonly firstMs: number) {}

  /** Resolves as the work does, or to nothing when patience ends. */
  async wait<T>(work: Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    const over = new AbortController();
    const end = (): void => over.abort();
    const ms = this.firstMs * 2 ** Math.min(this.running++, 10);
    let result: T | undefined;
    // An error that nobody foresaw must end the process, whenever it comes.
    void work.then((value) => {
      this.running--;
      result = value;
      end();
    });
    signal?.addEventListener("abort", end);
    await pause(ms, over.signal);
    signal?.removeEventListener("abort", end);
    return result;
  }
}

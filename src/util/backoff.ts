/** Delays that double up to a ceiling. The jitter keeps a fleet from retrying in step. */
export class Backoff {
  private failures = 0;

  constructor(
    private readonly firstMs: number,
    private readonly longestMs: number,
  ) {}

  nextMs(): number {
    return Math.min(this.firstMs * 2 ** this.failures++, this.longestMs) * (0.5 + Math.random() / 2);
  }

  reset(): void {
    this.failures = 0;
  }
}

/** Resolves after `ms`, or at once when the signal is aborted. It uses the global timer, which a test can replace. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(done, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", done);
    function done(): void {
      clearTimeout(timer);
      signal?.removeEventListener("abort", done);
      resolve();
    }
  });
}

/** Does the work about every `ms`, until the signal is aborted. The jitter keeps a fleet from working in step. */
export async function repeat(ms: number, signal: AbortSignal, work: () => unknown): Promise<void> {
  for (;;) {
    await pause(ms * (0.75 + Math.random() / 2), signal);
    if (signal.aborted) return;
    await work();
  }
}

// Replaces the timers and both clocks, so that minutes pass in milliseconds.
import sinonTimers from "@sinonjs/fake-timers";

const realImmediate = setImmediate;

/** Lets every promise that can settle do so. */
export function drain(): Promise<void> {
  return new Promise((resolve) => realImmediate(resolve));
}

export class FakeTimers {
  private clock!: ReturnType<typeof sinonTimers.install>;

  get now(): number {
    return performance.now();
  }

  get pending(): number {
    return this.clock.countTimers();
  }

  install(): this {
    this.clock = sinonTimers.install({
      toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "setImmediate", "Date", "performance"],
      shouldClearNativeTimers: true,
    });
    return this;
  }

  uninstall(): void {
    this.clock.uninstall();
  }

  async advance(ms: number): Promise<void> {
    await this.clock.tickAsync(ms);
  }

  /** For code that has no promises to wait for. */
  skip(ms: number): void {
    this.clock.tick(ms);
  }

  stepWallClock(ms: number): void {
    this.clock.setSystemTime(Date.now() + ms);
  }
}

// Replaces the global setTimeout, setImmediate and both clocks, so that minutes pass in milliseconds.

const real = { setTimeout, clearTimeout, setImmediate };

/** Lets every promise that can settle do so. */
export function drain(): Promise<void> {
  return new Promise((resolve) => real.setImmediate(resolve));
}

export class FakeTimers {
  now = 0;
  /** How far the wall clock has been stepped. */
  stepMs = 0;
  private readonly timers = new Set<{ at: number; run: () => void }>();
  private readonly realNow = Date.now;

  get pending(): number {
    return this.timers.size;
  }

  install(): this {
    Date.now = () => this.now + this.stepMs;
    performance.now = () => this.now;
    Object.assign(globalThis, {
      setTimeout: (run: () => void, ms = 0) => {
        const timer = { at: this.now + ms, run, unref: () => timer };
        this.timers.add(timer);
        return timer;
      },
      setImmediate: (run: () => void) => setTimeout(run),
      clearTimeout: (timer: never) => this.timers.delete(timer) || real.clearTimeout(timer),
    });
    return this;
  }

  uninstall(): void {
    Object.assign(globalThis, real);
    Date.now = this.realNow;
    Reflect.deleteProperty(performance, "now");
  }

  async advance(ms: number): Promise<void> {
    const end = this.now + ms;
    for (;;) {
      await drain();
      const [next] = [...this.timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      if (!next) break;
      this.timers.delete(next);
      this.now = next.at;
      next.run();
    }
    this.now = end;
  }
}

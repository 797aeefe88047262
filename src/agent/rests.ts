export const REST_MS = 5000;

/** Ports, networks and tunnel types whose last call failed. Each waits a while, so that it holds up nothing else. */
export class Rests {
  private readonly resting = new Set<string>();

  constructor(private readonly wake: () => void) {}

  has(subject: string): boolean {
    return this.resting.has(subject);
  }

  add(subject: string): void {
    this.resting.add(subject);
    const retry = (): void => {
      this.resting.delete(subject);
      this.wake();
    };
    setTimeout(retry, REST_MS * (0.5 + Math.random())).unref();
  }

  clear(): void {
    this.resting.clear();
  }

  /** If the work fails, its subjects rest. */
  async attempt(subjects: readonly string[], work: () => Promise<unknown>): Promise<void> {
    try {
      await work();
    } catch (error) {
      for (const subject of subjects) this.add(subject);
      throw error;
    }
  }
}

// Keeps a call that fails or hangs from holding up the calls about other ports, networks and trunks.
import type { Log } from "../util/log.js";
import { Backoff } from "../util/backoff.js";
import { Patience } from "../util/patience.js";
import { Retryable } from "../util/errors.js";

const PATIENCE_MS = 5000;
const FIRST_REST_MS = 5000;
const LONGEST_REST_MS = 60_000;
const FORGET_AFTER_MS = 3_600_000;
const EARLY_MS = 50;

interface Failure {
  readonly at: number;
  readonly until: number;
  readonly backoff: Backoff;
}

/**
 * A subject whose call has failed waits, and is then tried alone and after the others. Such tries are also spaced out
 * while they go on failing, so a server that fails at everything is asked little.
 */
export class RetrySchedule {
  /** Oldest first. */
  private readonly failures = new Map<string, Failure>();
  private readonly patience = new Patience(PATIENCE_MS);
  private readonly spacing = new Backoff(250, FIRST_REST_MS);
  private nextRetryAt = 0;
  private clearedAt = -Infinity;
  private lastComplaint: string | undefined;

  constructor(
    private readonly job: string,
    private readonly log: Log,
    private readonly wake: () => void,
    /** Counts each subject's calls that are out. Schedules that share it keep one subject's calls in order. */
    private readonly out = new Map<string, number>(),
  ) {}

  /** Whether no call is out. */
  get idle(): boolean {
    return this.out.size === 0;
  }

  /** Whether the subject must wait. */
  has(subject: string): boolean {
    const failure = this.failures.get(subject);
    return this.out.has(subject) || (!!failure && performance.now() < Math.max(failure.until, this.nextRetryAt));
  }

  hasFailed(subject: string): boolean {
    return this.failures.has(subject);
  }

  /** The first items that have not failed, or else the one that failed longest ago. */
  pick<T>(items: Iterable<T>, subjectOf: (item: T) => string, most: number): T[] {
    const fresh: T[] = [];
    let retry: { item: T; at: number } | undefined;
    for (const item of items) {
      if (this.has(subjectOf(item))) continue;
      const at = this.failures.get(subjectOf(item))?.at;
      if (at === undefined && fresh.push(item) === most) break;
      if (at !== undefined && at < (retry?.at ?? Infinity)) retry = { item, at };
    }
    return fresh.length === 0 && retry ? [retry.item] : fresh;
  }

  /** The server has failed on this subject. */
  add(subject: string): void {
    this.fail([subject], 0);
  }

  /** The server is back, so whatever failed may be tried at once. */
  clear(): void {
    this.clearedAt = performance.now();
    this.failures.clear();
    this.recover();
  }

  /** Like `guard`, but work that takes long is left to end by itself. */
  async attempt(
    subjects: readonly string[],
    work: () => Promise<unknown>,
    also: readonly string[] = [],
  ): Promise<void> {
    let left = false;
    await this.patience.wait(this.guard(subjects, work, also).then(() => left && this.wake()));
    left = true;
  }

  /** If the work fails with a `Retryable` error, its subjects back off. While it runs, `also` wait with them. */
  async guard(subjects: readonly string[], work: () => Promise<unknown>, also: readonly string[] = []): Promise<void> {
    const began = performance.now();
    const before = subjects.map((subject) => this.failures.get(subject));
    this.count([...subjects, ...also], 1);
    try {
      await work();
      const recovered = subjects.filter((subject, i) => before[i] && this.failures.get(subject) === before[i]);
      for (const subject of recovered) this.failures.delete(subject);
      if (recovered.length > 0) this.recover();
    } catch (error) {
      if (!(error instanceof Retryable)) throw error;
      const about = subjects.length === 1 ? ` (${subjects.join()})` : "";
      const event = { event: "task-failed", task: this.job, reason: error.message } as const;
      if (error.message !== this.lastComplaint)
        this.log.warn(`Cannot ${this.job} yet${about}: ${error.message}`, event);
      this.lastComplaint = error.message;
      // A call that waited through an outage has cost the server nothing.
      this.fail(subjects, began < this.clearedAt ? 0 : performance.now() - began);
    } finally {
      this.count([...subjects, ...also], -1);
    }
  }

  private recover(): void {
    this.spacing.reset();
    this.nextRetryAt = 0;
    if (this.failures.size === 0) this.lastComplaint = undefined;
  }

  private count(subjects: readonly string[], step: 1 | -1): void {
    for (const subject of subjects) {
      const calls = (this.out.get(subject) ?? 0) + step;
      if (calls > 0) this.out.set(subject, calls);
      else this.out.delete(subject);
    }
  }

  private fail(subjects: readonly string[], tookMs: number): void {
    const at = performance.now();
    if (subjects.some((subject) => this.failures.has(subject))) this.nextRetryAt = this.wakeIn(this.spacing.nextMs());
    // Most subjects of a failed batch are not at fault, so they wait only in proportion to the time that the call took.
    const shared = this.wakeIn(Math.min(tookMs * (0.25 + Math.random() / 4), LONGEST_REST_MS));
    for (const subject of subjects) {
      const backoff = this.failures.get(subject)?.backoff ?? new Backoff(FIRST_REST_MS, LONGEST_REST_MS);
      const until = subjects.length > 1 ? shared : Math.max(shared, this.wakeIn(backoff.nextMs()));
      this.failures.delete(subject);
      this.failures.set(subject, { at, until, backoff });
    }
    for (const [subject, failure] of this.failures) {
      if (at - failure.at < FORGET_AFTER_MS) break;
      this.failures.delete(subject);
    }
  }

  /** Returns the time of the wake-up, less the few milliseconds by which a timer may be early. */
  private wakeIn(ms: number): number {
    setTimeout(() => this.wake(), ms).unref();
    return performance.now() + ms - EARLY_MS;
  }
}

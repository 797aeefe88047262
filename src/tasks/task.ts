import type { Overdue } from "../util/backlog.js";
import { pause, type Backoff, repeat } from "../util/backoff.js";
import { orFailure } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { setMaxListeners } from "node:events";

export interface TaskSpec {
  /** Completes "Cannot ... yet" in the log. */
  readonly job: string;
  readonly run: () => Promise<void>;
  readonly backoff: Backoff;
  /** Called after each run, whether or not it has failed. */
  readonly after?: () => void;
}

/** Work that runs whenever it is woken, one run at a time. A run that fails with a `Retryable` error is repeated. */
export class Task {
  /** Why the last run failed, if it did. */
  failure: string | undefined;
  /** When the current run began, by `performance.now`. */
  busySince: number | undefined;
  private due = true;
  /** Since when work has waited: that of the runs that have begun, and that of the next run. */
  private readonly since: { begun?: number; next?: number } = {};
  private resume: (() => void) | undefined;
  private timer: NodeJS.Timeout | undefined;
  private backingOff = new AbortController();

  constructor(
    private readonly spec: TaskSpec,
    private readonly log: Log,
  ) {}

  /** Whether the last run has succeeded, and nothing has woken the task since that run began. */
  get idle(): boolean {
    return !this.due && this.failure === undefined && this.busySince === undefined;
  }

  get oldestDue(): Overdue | undefined {
    const since = this.since.begun ?? this.since.next;
    const why = this.failure === undefined ? "" : ` (${this.failure})`;
    return since === undefined ? undefined : { what: `the work to ${this.spec.job}${why}`, since };
  }

  /** A new delay replaces the last one, so each run must ask again for a delay that it still needs. */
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

  /** Like `wake`, but also ends a back-off. Call it when the cause of a failure is known to be gone. */
  hurry(): void {
    this.backingOff.abort();
    this.wake();
  }

  async loop(signal: AbortSignal): Promise<void> {
    const { job, run, backoff, after } = this.spec;
    signal.addEventListener("abort", () => this.hurry());
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      if (!this.due) {
        await new Promise<void>((resolve) => (this.resume = resolve));
        continue;
      }
      this.due = false;
      this.backingOff = new AbortController();
      this.busySince = performance.now();
      this.since.begun ??= this.since.next ?? this.busySince;
      this.since.next = undefined;
      const reason = (await orFailure(run().then(() => undefined)))?.message;
      this.busySince = undefined;
      if (stopped()) return;
      if (reason !== undefined && reason !== this.failure)
        this.log.warn(`Cannot ${job} yet: ${reason}`, { event: "task-failed", task: job, reason });
      this.failure = reason;
      if (reason === undefined) this.since.begun = undefined;
      after?.();
      if (reason === undefined) backoff.reset();
      else {
        this.due = true;
        await pause(backoff.nextMs(), this.backingOff.signal);
      }
    }
  }
}

/** Runs all of the agent's tasks and periodic work, and ends them together. */
export class TaskRunner {
  readonly tasks: Task[] = [];
  private readonly loops: (() => Promise<void>)[] = [];
  private readonly stopping = new AbortController();
  readonly signal = this.stopping.signal;

  constructor(private readonly log: Log) {
    setMaxListeners(0, this.signal);
  }

  /** The task runs once at the start, and then whenever it is woken. */
  add(spec: TaskSpec): Task {
    const task = new Task(spec, this.log);
    this.tasks.push(task);
    this.loops.push(() => task.loop(this.signal));
    return task;
  }

  every(ms: number, work: () => unknown): void {
    this.loops.push(() => repeat(ms, this.signal, work));
  }

  /** Rejects with the first error that is not `Retryable`. A stop waits for no run, since any instant is safe. */
  run(): Promise<void> {
    return Promise.race(this.loops.map((loop) => loop()));
  }

  stop(): void {
    this.stopping.abort();
  }
}

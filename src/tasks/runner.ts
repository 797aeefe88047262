import { setMaxListeners } from "node:events";
import { repeat } from "../util/backoff.js";
import type { Log } from "../util/log.js";
import { Task, type TaskSpec } from "./task.js";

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

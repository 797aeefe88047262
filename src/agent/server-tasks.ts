// The tasks that call the server. They run beside the reconciler, so a slow server never delays the switch.
import type { NeutronApi, NeutronReader } from "../neutron/api.js";
import type { Server } from "../neutron/link.js";
import { RetrySchedule } from "../tasks/retry-schedule.js";
import type { TaskRunner, Task } from "../tasks/task.js";
import { Backoff } from "../util/backoff.js";
import type { Log } from "../util/log.js";

/** One run of a task. It is called only while the server answers. */
export type ServerWork<Api> = (api: Api, retries: RetrySchedule) => Promise<void>;

export type ServerTask = Pick<Task, "wake" | "failure">;

export class ServerTasks {
  private readonly tasks: Task[] = [];
  private readonly schedules: RetrySchedule[] = [];

  constructor(
    private readonly server: Server,
    private readonly runner: TaskRunner,
    private readonly log: Log,
    private readonly afterRun: () => void,
  ) {
    server.on("state", () => this.wake());
  }

  /** Whether no call is out. A slow call goes on after the run that made it has ended. */
  get idle(): boolean {
    return this.schedules.every(({ idle }) => idle);
  }

  read(job: string, work: ServerWork<NeutronReader>): Task {
    return this.add(job, (retries) => work(this.server.reader, retries));
  }

  /** For work that changes something on the server. A dry run has no `api`, so such a task does nothing there. */
  report(job: string, work: ServerWork<NeutronApi>): Task {
    return this.add(job, async (retries) => this.server.api && work(this.server.api, retries));
  }

  /** For work on the host, which goes on while the server is away. */
  host(job: string, run: () => Promise<void>): Task {
    const task = this.runner.add({ job, run, backoff: new Backoff(500, 10_000), after: this.afterRun });
    this.tasks.push(task);
    return task;
  }

  /** Schedules that share `out` never have two calls about one subject out at once. */
  schedule(job: string, wake: () => void, out?: Map<string, number>): RetrySchedule {
    const retries = new RetrySchedule(job, this.log, wake, out);
    this.schedules.push(retries);
    return retries;
  }

  wake(): void {
    for (const task of this.tasks) task.wake();
  }

  /** The server is back, so whatever has failed may be tried at once. */
  resume(): void {
    for (const retries of this.schedules) retries.clear();
    for (const task of this.tasks) task.hurry();
  }

  private add(job: string, work: (retries: RetrySchedule) => Promise<void>): Task {
    const retries = this.schedule(job, () => task.wake());
    const task = this.host(job, async () => (this.server.state.kind === "ready" ? work(retries) : undefined));
    return task;
  }
}

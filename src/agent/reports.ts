// The one task that reports ports up and down.
import type { NeutronApi } from "../neutron/api.js";
import { DownReporter } from "../ports/down-reporter.js";
import { UpReporter, type ReporterInputs } from "../ports/up-reporter.js";
import type { RetrySchedule } from "../tasks/retry-schedule.js";
import type { Task } from "../tasks/task.js";
import { oldestOf, type Overdue } from "../util/backlog.js";
import type { Manager } from "./feature.js";
import type { ServerTasks } from "./server-tasks.js";

const JOB = "report to the server";

export class Reports {
  readonly up: UpReporter;
  readonly down: DownReporter;
  readonly task: Task;
  private readonly downRetries: RetrySchedule;

  constructor(
    inputs: ReporterInputs,
    tasks: ServerTasks,
    /** Nothing until the first write of flows. */
    managers: () => readonly Manager[] | undefined,
    /** A report may have changed what the switch should have. */
    wakeReconciler: () => void,
  ) {
    const wake = (): void => {
      wakeReconciler();
      this.task.wake();
    };
    const out = new Map<string, number>();
    this.up = new UpReporter(inputs, tasks.schedule(JOB, wake, out), () => this.task.wake());
    this.down = new DownReporter(inputs);
    this.downRetries = tasks.schedule(JOB, wake, out);
    this.task = tasks.report(JOB, async (api) => {
      const running = managers();
      if (running && (await this.step(api, running))) wake();
    });
  }

  get oldestDue(): Overdue | undefined {
    return oldestOf([this.up.oldestDue, this.down.queue.oldestDue]);
  }

  /** Ups and downs take turns, so that a long queue of either does not hold up the other. */
  private async step(api: NeutronApi, managers: readonly Manager[]): Promise<boolean> {
    this.up.recheckRefused();
    let ups = false;
    for (const manager of managers) ups ||= (await manager.beforeUpReports?.(api)) ?? false;
    ups ||= await this.up.step(api);
    this.down.queueUnwired();
    const downs = await this.down.queue.report(api, this.downRetries);
    return ups || downs || this.down.queue.search(api, this.downRetries);
  }
}

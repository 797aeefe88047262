// A queue of ports whose status on the server may be wrong. Each is pulled again before it is reported, because a DOWN
// for a port that has migrated away would cut it off from the guests of Python agents.
import type { Port } from "../model/objects.js";
import { lastGood } from "../model/resources.js";
import type { Uuid } from "../model/values.js";
import type { NeutronApi } from "../neutron/api.js";
import type { RetrySchedule } from "../tasks/retry-schedule.js";
import { Backlog, oldestOf, type Overdue } from "../util/backlog.js";
import type { Log } from "../util/log.js";

export type Status = "up" | "down";

export interface StatusRules {
  /** Names a report that is overdue. */
  readonly describe: (id: Uuid) => string;
  /** Called after each pull. Returns a function that says what to report for a port, if anything. */
  readonly judge: () => (id: Uuid, port: Port | undefined) => Status | undefined;
  readonly reported?: (port: Port, status: Status) => void;
  /** The ports that the search for unplugged ports passes over. */
  readonly plugged: () => ReadonlySet<Uuid>;
}

const BATCH = 10;
const SEARCH = "the unplugged ports";

/** Logs that the server has failed on a port's report, and makes that port wait before its next one. */
export function noteFailure(log: Log, retries: RetrySchedule, port: Uuid, status: Status): void {
  const event = { event: "report-failed", port, status } as const;
  log.warn(`The server failed to set port ${port} ${status}. It will be reported again`, event);
  retries.add(port);
}

export class StatusQueue {
  /** Whether ports may have been unplugged while no agent was running. */
  needsSearch = false;
  /** The number tells whether a port has been added again while its report was out. */
  private readonly due = new Map<Uuid, number>();
  private readonly urgent = new Set<Uuid>();
  private readonly backlog: Backlog<Uuid>;
  private additions = 0;
  private searchingSince: number | undefined;

  constructor(
    private readonly log: Log,
    private readonly rules: StatusRules,
  ) {
    this.backlog = new Backlog(rules.describe);
  }

  get isEmpty(): boolean {
    return this.due.size === 0 && !this.needsSearch;
  }

  get oldestDue(): Overdue | undefined {
    const since = this.searchingSince;
    const search = since === undefined ? undefined : { what: "asking the server which ports were unplugged", since };
    return oldestOf([this.backlog.oldest(), search]);
  }

  add(id: Uuid, { urgent = false } = {}): void {
    this.due.set(id, ++this.additions);
    this.backlog.add(id);
    if (urgent) this.urgent.add(id);
  }

  /** Reports one batch. Returns whether there was one. */
  async report(api: NeutronApi, retries: RetrySchedule): Promise<boolean> {
    const ids = retries.pick(new Set([...this.urgent, ...this.due.keys()]), (id) => id, BATCH);
    if (ids.length === 0) return false;
    const turns = new Map(ids.map((id) => [id, this.due.get(id)]));
    for (const id of ids) this.backlog.try(id);
    await retries.attempt(ids, async () => {
      const failed = await this.tell(api, retries, ids);
      for (const id of ids.filter((each) => !failed.includes(each))) {
        this.backlog.done(id);
        this.urgent.delete(id);
        if (this.due.get(id) === turns.get(id)) this.due.delete(id);
        else this.backlog.add(id);
      }
    });
    return true;
  }

  /** Queues the ports that are ACTIVE on this host but not plugged. Returns whether it has asked the server. */
  async search(api: NeutronApi, retries: RetrySchedule): Promise<boolean> {
    if (!this.needsSearch || retries.has(SEARCH)) return false;
    this.searchingSince ??= performance.now();
    await retries.attempt([SEARCH], async () => {
      const [active, plugged] = [await api.portsOnHost(), this.rules.plugged()];
      for (const id of active) if (!plugged.has(id)) this.add(id);
      this.needsSearch = false;
      this.searchingSince = undefined;
    });
    return true;
  }

  /** Returns the ports whose reports the server has failed on. */
  private async tell(api: NeutronApi, retries: RetrySchedule, ids: readonly Uuid[]): Promise<readonly Uuid[]> {
    const [answers, judge] = [await api.pullPorts(ids), this.rules.judge()];
    const reports = [...answers].flatMap(([id, answer]) => {
      if (answer.kind === "unreadable")
        this.log.warn(`Port ${id} cannot be read, so it is not reported: ${answer.reason}`);
      const port = lastGood(answer);
      const status = judge(id, port);
      return port && status ? { port, status } : [];
    });
    if (reports.length === 0) return [];
    const idsOf = (wanted: Status): Uuid[] => reports.flatMap(({ port, status }) => (status === wanted ? port.id : []));
    const { failed } = await api.updateDevices({ up: idsOf("up"), down: idsOf("down"), refreshTunnels: false });
    for (const { port, status } of reports) {
      if (failed.includes(port.id)) noteFailure(this.log, retries, port.id, status);
      else {
        this.log.info(`Port ${port.id} is reported ${status}`, { event: "port-reported", port: port.id, status });
        this.rules.reported?.(port, status);
      }
    }
    return failed;
  }
}

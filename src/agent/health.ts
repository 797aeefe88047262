// Says which phase the agent is in, and why.
import type { Auditor } from "../dataplane/auditor.js";
import type { ResourceCache } from "../neutron/cache/resource-cache.js";
import { describePort, type LocalPort } from "../ports/port-table.js";
import { isEffective } from "../ports/state.js";
import type { Task } from "../tasks/task.js";
import type { Overdue } from "../util/backlog.js";
import { timeStamp } from "../util/clock.js";
import type { Environment, Reconciler, ReconcilerParts } from "./reconciler.js";
import type { Reports } from "./reports.js";
import type { Phase, Problem, RestartState } from "./snapshot.js";

/** Far longer than any one step takes on a full host. */
export const OVERDUE_MS = 20_000;
const MOST_OF_A_KIND = 5;
const HELD_BACK = "ovs-vswitchd is held back by flow-restore-wait";

interface Parts extends ReconcilerParts {
  readonly reconciler: Reconciler;
  readonly auditor: Auditor;
  readonly cache: ResourceCache;
  readonly reports: Reports;
  readonly tasks: Readonly<Record<"reconcile" | "audit" | "datapath", Task>>;
}

function isOverdue(due: Overdue | undefined): due is Overdue {
  return due !== undefined && performance.now() - due.since >= OVERDUE_MS;
}

export class Health {
  /** When the switch last came to agree with all that the server holds. */
  lastSync: number | undefined;
  /** How many pulls of everything are under way. */
  pulls = 0;
  /** Whether the agent has caught up since it last lost the server or the switch. */
  synced = false;
  /** The ports whose packets do not meet the flows for what the server says, and since when. */
  private lagging = new Map<LocalPort, number>();

  constructor(
    private readonly environment: Environment,
    private readonly parts: Parts,
  ) {}

  get phase(): Phase {
    const { server } = this.environment;
    const { dataplane, reconciler, tasks } = this.parts;
    const { hold } = reconciler;
    const outage = this.switchOutage ?? tasks.reconcile.failure;
    if (outage !== undefined) return { name: "holding", reason: outage };
    if (hold && !hold.syncing) return { name: "holding", reason: hold.reason };
    if (server.state.kind !== "ready") return { name: "holding", reason: server.state.reason ?? "probing the server" };
    const [problem] = this.problems;
    if (problem) return { name: "out-of-sync", reason: problem.reason };
    if (!dataplane.started) return { name: "syncing", reason: hold?.reason ?? "installing flows" };
    const bridges = [...dataplane.bridges.values()];
    const lost = bridges.find(({ watch }) => !watch.connected);
    if (lost) return { name: "holding", reason: `the bridge ${lost.name} does not answer` };
    if (dataplane.restoreWait.waiting) return { name: "syncing", reason: HELD_BACK };
    const changed = bridges.find(({ needsAudit, known }) => needsAudit || !known);
    if (this.synced && changed) return { name: "syncing", reason: `checking the flows of ${changed.name}` };
    return this.synced ? { name: "in-sync" } : { name: "syncing", reason: this.outstanding() ?? "finishing" };
  }

  get problems(): Problem[] {
    const { dataplane, reconciler } = this.parts;
    const overridden = [...dataplane.bridges.values()].flatMap(({ name, bypass, overriding }) =>
      bypass ? bypass.reason : overriding.map((flow) => `a foreign flow overrides holdfast's on ${name}: ${flow}`),
    );
    const owners = Array.from(reconciler.quarantined, ([owner, reason]) => `${owner} is quarantined: ${reason}`);
    const ports = [...this.lagging.keys()].flatMap(({ state }) =>
      state.blocker?.kind === "quarantined"
        ? `${describePort(state)} keeps its last flows: ${state.blocker.reason}`
        : [],
    );
    const overdue = this.dueWork()
      .filter(isOverdue)
      .map(({ what }) => `overdue for more than ${OVERDUE_MS / 1000} s: ${what}`);
    const some = (kind: Problem["kind"], reasons: string[]): Problem[] =>
      reasons.slice(0, MOST_OF_A_KIND).map((reason) => ({ kind, reason }));
    return [
      ...some("overridden", overridden),
      ...some("set-aside", [...owners, ...ports]),
      ...some("overdue", overdue),
    ];
  }

  get switchOutage(): string | undefined {
    const { state, view } = this.environment.sw.ovsdb;
    const { name, watch, swapped } = this.parts.dataplane.integration;
    if (!state.connected) return `no connection to ovsdb-server: ${state.reason ?? "connecting"}`;
    return swapped && view?.bridges.has(name) && !watch.connected ? "ovs-vswitchd does not answer" : undefined;
  }

  /** None of this depends on the server, because the flows come from memory. */
  get switchRestart(): RestartState {
    const { dataplane, tasks } = this.parts;
    const { restoreWait, meters, bridges, started } = dataplane;
    const behind = [...bridges.values()].find(({ known }) => !known);
    const missing = started
      ? behind && `${behind.name} does not have its flows`
      : `the agent has no flows to restore yet (${this.phase.reason ?? ""})`;
    const trouble =
      this.switchOutage ?? tasks.reconcile.failure ?? missing ?? (restoreWait.waiting ? HELD_BACK : undefined);
    const unfinished = !restoreWait.atRest
      ? "flow-restore-wait is being removed"
      : meters.lifted
        ? "the meters are being set"
        : null;
    return {
      refusal: trouble ?? null,
      pending: trouble ?? unfinished,
      waitIsSet: restoreWait.held,
      ...restoreWait.restarts,
    };
  }

  /** Whether a port that was bound to this host now would stay unwired. */
  get wiresNothing(): boolean {
    const { dataplane, reconciler, tasks } = this.parts;
    const stalled = [tasks.reconcile, tasks.datapath, reconciler].some((work) => isOverdue(work.oldestDue));
    return reconciler.hold?.syncing === false || dataplane.integration.bypass !== undefined || stalled;
  }

  afterPass(dirty: readonly LocalPort[]): void {
    const { dataplane, tasks } = this.parts;
    const now = performance.now();
    // A port that cannot be wired, and never was, is where it should be.
    const behind = dirty.filter(({ state }) => (state.blocker ? state.committed !== undefined : !isEffective(state)));
    this.lagging = new Map(behind.map((port) => [port, this.lagging.get(port) ?? now]));
    if (this.synced || !dataplane.started || !tasks.reconcile.idle || this.outstanding() !== undefined) return;
    this.synced = true;
    this.lastSync = timeStamp();
    this.environment.server.synced();
  }

  /** Work with the server is left out while the server is away, since that is the cause. */
  private dueWork(): (Overdue | undefined)[] {
    const { dataplane, reconciler, cache, reports, managers, tasks } = this.parts;
    const atSwitch = [...Object.values(tasks), reconciler].map(({ oldestDue }) => oldestDue);
    const atServer = (): (Overdue | undefined)[] => [
      cache.oldestDue,
      dataplane.started ? reports.oldestDue : undefined,
      ...managers.map((manager) => manager.oldestDue?.()),
    ];
    return [...atSwitch, ...(this.environment.server.state.kind === "ready" ? atServer() : []), this.slowestPort()];
  }

  private slowestPort(): Overdue | undefined {
    let slowest: [LocalPort, number] | undefined;
    for (const entry of this.lagging) {
      const [{ state }, since] = entry;
      if (state.blocker?.kind !== "quarantined" && !isEffective(state) && since < (slowest?.[1] ?? Infinity))
        slowest = entry;
    }
    return slowest && { what: `wiring ${describePort(slowest[0].state).replace(/^P/, "p")}`, since: slowest[1] };
  }

  private outstanding(): string | undefined {
    const { dataplane, auditor, ports, cache, managers, tasks } = this.parts;
    if (this.pulls > 0) return `pulling objects from the server (${cache.progress.done} of ${cache.progress.total})`;
    const behind = [...dataplane.bridges.values()].find(({ inForce }) => !inForce);
    if (behind) return `installing flows on ${behind.name}`;
    if (auditor.owing) return tasks.audit.failure ?? "auditing the flows";
    if (ports.dirty.some(({ state }) => !state.blocker && !isEffective(state)))
      return tasks.datapath.failure ?? "confirming ports";
    return managers.flatMap((manager) => manager.syncing?.() ?? [])[0];
  }
}

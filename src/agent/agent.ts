// Joins the inputs to the tasks. One task writes to the switch. The others audit it, wait for its datapath and call
// the server, so that none of those delays a write.
import { EventEmitter } from "node:events";
import { Auditor } from "../dataplane/auditor.js";
import type { Bridge } from "../dataplane/bridge.js";
import { Dataplane } from "../dataplane/dataplane.js";
import { portIdsOf } from "../model/vif.js";
import { ResourceCache } from "../neutron/cache/resource-cache.js";
import type { AgentState } from "../neutron/report.js";
import { PortTable } from "../ports/port-table.js";
import { StateKeeper } from "../saved-state/keeper.js";
import { REFRESH_MS } from "../saved-state/saver.js";
import { TaskRunner, type Task } from "../tasks/task.js";
import { Backoff, pause } from "../util/backoff.js";
import { AgentConflict, orFailure } from "../util/errors.js";
import { ChangeLog } from "./change-log.js";
import { EventLog } from "./event-log.js";
import type { Context, Manager } from "./feature.js";
import { MOST_AHEAD } from "./head-start.js";
import { Health } from "./health.js";
import type { Hold } from "./hold.js";
import { PacketDispatch } from "./packet-dispatch.js";
import { refusePythonAgent, TooOld } from "./preflight.js";
import { Reconciler, type Environment } from "./reconciler.js";
import { Reports } from "./reports.js";
import { ServerTasks } from "./server-tasks.js";
import type { BridgeSnapshot, ObservedAgent, Phase, RestartState, Snapshot } from "./snapshot.js";
import { Stopwatch } from "./stopwatch.js";

const LOCK = "holdfast";
/** No event says that work has become overdue, so the phase is checked this often. */
const TICK_MS = 1000;
const CHECK_METERS_MS = 3000;
const RETRY_QUARANTINED_MS = 30_000;
/** Each step of a pass has a time-out of 30 s at most, and the first that runs out ends the pass. */
const STUCK_MS = 120_000;

function snapshotOf({ name, watch, cookie, swapped, desired, staleFlows, foreignFlows }: Bridge): BridgeSnapshot {
  const counts = { flows: swapped ? desired.size : 0, staleFlows, foreignFlows };
  return { name, connected: watch.connected, cookie, swapped, ...counts, desired: () => desired.flows() };
}

export class Agent extends EventEmitter<{ change: [] }> implements ObservedAgent {
  readonly ports: PortTable;
  private readonly runner: TaskRunner;
  private readonly tasks: Readonly<Record<"reconcile" | "audit" | "datapath" | "restoreWait", Task>>;
  private readonly serverTasks: ServerTasks;
  private readonly cache: ResourceCache;
  private readonly dataplane: Dataplane;
  private readonly auditor: Auditor;
  private readonly reports: Reports;
  private readonly managers: readonly Manager[];
  private readonly reconciler: Reconciler;
  private readonly savedState: StateKeeper;
  private readonly health: Health;
  private readonly events: EventLog;
  private readonly changes: ChangeLog;
  private readonly stopwatch = new Stopwatch();
  private readonly packets: PacketDispatch;
  private readonly configurations: object;
  private observed: Phase["name"] | undefined;

  constructor(private readonly environment: Environment) {
    super();
    const { settings, log, sw, server } = environment;
    const features = environment.features.filter((feature) => feature.enabled(settings));
    const types = features.flatMap((feature) => feature.resources?.(settings) ?? []);
    for (const type of types) server.subscribeToObjects(type);
    const extensions = features.flatMap(({ extension }) => extension ?? []);
    this.configurations = features.reduce((all, each) => ({ ...all, ...each.agentState?.(settings) }), { extensions });

    const runner = (this.runner = new TaskRunner(log));
    const task = (job: string, run: () => Promise<void>, longestMs: number, after?: () => void): Task =>
      runner.add({ job, run, backoff: new Backoff(100, longestMs), after });
    const [observe, afterPass] = [(): void => this.observe(), (): void => this.afterPass()];
    const tasks = (this.tasks = {
      reconcile: task("program the switch", () => this.pass(), 2000, afterPass),
      audit: task("audit the flows", () => this.audit(), 2000, observe),
      datapath: task("confirm ports", () => this.awaitDatapath(), 1000, observe),
      restoreWait: task("see to flow-restore-wait", () => this.dataplane.restoreWait.step(), 500),
    });
    const wake = (afterMs?: number): void => tasks.reconcile.wake(afterMs);
    const serverTasks = (this.serverTasks = new ServerTasks(server, runner, log, observe));

    const ports = (this.ports = new PortTable(settings));
    const cache = (this.cache = new ResourceCache(settings.host, server.reader, log, types));
    const changed = (lostBridge?: string): void => this.switchChanged(lostBridge);
    const lookAtWait = (afterMs?: number): void => tasks.restoreWait.wake(afterMs);
    const waitEnded = (): void => {
      // ovs-ctl may have written the flows that it saved over newer ones.
      this.auditor.invalidate();
      changed();
    };
    const dataplane = (this.dataplane = new Dataplane(environment, { wake, changed, lookAtWait, waitEnded }));
    const auditor = (this.auditor = new Auditor(log, dataplane.bridges, (afterMs) => tasks.audit.wake(afterMs)));
    const running = (): readonly Manager[] | undefined => (dataplane.started ? this.managers : undefined);
    const inputs = { settings, log, cache, ports, view: () => sw.ovsdb.view };
    const reports = (this.reports = new Reports(inputs, serverTasks, running, wake));
    const context: Context = {
      ...inputs,
      dryRun: server.api === undefined,
      upReports: reports.up,
      wake: () => wake(),
      subscribe: (subscription, handle) => server.subscribe(subscription, handle),
      flush: (topic) => server.flush(topic),
      readTask: (job, work) => serverTasks.read(job, work),
      reportTask: (job, work) => serverTasks.report(job, work),
      hostTask: (job, work) => serverTasks.host(job, work),
      machine: environment.machine,
      flowsInForce: () => dataplane.started && dataplane.integration.inForce,
      revalidated: () => sw.vswitchd.revalidated(),
    };
    const managers = (this.managers = features.map((feature) => feature.create(context)));
    const savedState = (this.savedState = new StateKeeper(
      environment,
      environment.stateFile,
      extensions,
      dataplane,
      ports,
    ));
    const parts = {
      dataplane,
      ports,
      managers,
      savedState,
      resources: cache.resources,
      downReporter: reports.down,
      wake,
    };
    const reconciler = (this.reconciler = new Reconciler(environment, parts));
    this.health = new Health(environment, { ...parts, reconciler, auditor, cache, reports, tasks });
    this.events = new EventLog(log);
    this.changes = new ChangeLog(log);
    const handlers = managers.flatMap((manager, i) => {
      const [listener, handler] = [features[i]?.listener, manager.onPacketIn?.bind(manager)];
      return listener && handler ? [[listener, handler] as const] : [];
    });
    this.packets = new PacketDispatch(sw.packets, new Map(handlers), log);
  }

  get phase(): Phase {
    return this.health.phase;
  }

  /**
   * For `report_state`. Absent while the host can wire no port, so that the server binds none to it. The first report
   * of a session still goes while the switch answers, because only a registered agent learns that it may go on.
   */
  get heartbeat(): AgentState | undefined {
    const { sw, server } = this.environment;
    const { view } = sw.ovsdb;
    if (view === undefined || this.health.switchOutage !== undefined) return undefined;
    if (server.state.kind === "ready" && this.health.wiresNothing) return undefined;
    const { datapathTypes, ifaceTypes } = view;
    return { devices: this.ports.all.length, datapathTypes, ifaceTypes, configurations: this.configurations };
  }

  /** For a dry run: where the agent has got to, once it has nothing left to do or a task has failed. */
  get outcome(): { failure?: string; hold?: Hold; notes: string[] } | undefined {
    const { runner, reconciler, cache } = this;
    const [failure] = runner.tasks.flatMap((task) => task.failure ?? []);
    const answered = reconciler.probed && this.health.pulls === 0 && cache.complete && this.serverTasks.idle;
    if (failure === undefined && !(answered && !reconciler.oldestDue && runner.tasks.every(({ idle }) => idle))) return;
    return { failure, hold: reconciler.hold, notes: this.managers.flatMap((manager) => manager.notes?.() ?? []) };
  }

  snapshot(): Snapshot {
    const { settings, sw, server } = this.environment;
    const { health, dataplane, reconciler } = this;
    const { busySince = Infinity } = this.tasks.reconcile;
    return {
      settings,
      phase: health.phase,
      problems: health.problems,
      live: performance.now() - busySince < STUCK_MS,
      lastSync: health.lastSync,
      repairs: dataplane.repairs,
      restored: this.savedState.restored,
      found: reconciler.adopted?.pipeline,
      link: server.state,
      ovsdb: sw.ovsdb.state,
      view: sw.ovsdb.view,
      bridges: Array.from(dataplane.bridges.values(), snapshotOf).reverse() as [BridgeSnapshot],
      ports: this.ports.states,
      resources: reconciler.decisions.resources,
      quarantined: reconciler.quarantined,
      owners: () => dataplane.desired.owners,
      tracers: this.managers.flatMap(({ tracer }) => tracer ?? []),
    };
  }

  /** Runs until `stop`. Rejects with `AgentConflict`, `ConfigError` or `TooOld`, or with an unexpected error. */
  async run(onClaimed?: () => Promise<void>): Promise<void> {
    const { sw, server } = this.environment;
    try {
      if (!(await this.claim())) return;
      await onClaimed?.();
      const evicted = new Promise<never>((_, reject) => {
        sw.ovsdb.on("lock-lost", () => reject(new AgentConflict("Another holdfast has taken over this switch.")));
        server.on("refused", ({ message }) => reject(new TooOld(message)));
      });
      this.listen();
      this.schedule();
      await Promise.race([this.runner.run().finally(() => this.dataplane.restoreWait.stop()), evicted]);
    } finally {
      this.stop();
      for (const { watch } of this.dataplane.bridges.values()) watch.stop();
      this.packets.stop();
      this.cache.stop();
      sw.ovsdb.stop();
      await server.stop();
    }
  }

  stop(): void {
    this.runner.stop();
  }

  get switchRestart(): RestartState {
    return this.health.switchRestart;
  }

  holdSwitch(until: AbortSignal): void {
    this.dataplane.restoreWait.hold(until);
  }

  resync(): void {
    this.auditor.invalidate();
    this.dataplane.desired.retry();
    this.dataplane.rows.retry();
    this.pullEverything();
  }

  /** One agent for each switch. OVSDB frees the lock when its holder dies, in whichever container that ran. */
  private async claim(): Promise<boolean> {
    const { sw, settings, machine } = this.environment;
    sw.ovsdb.start();
    for (let tries = 0; !this.runner.signal.aborted; tries++) {
      const locked = await orFailure(sw.ovsdb.lock(LOCK));
      // The kernel takes tens of milliseconds to list its sockets, so the first few tries do without.
      if (typeof locked === "boolean" || tries > 10) refusePythonAgent(settings, machine);
      if (locked === true) return true;
      if (locked === false)
        throw new AgentConflict("Another holdfast is running on this host: it holds the lock in OVSDB.");
      if (tries > 10) this.observe();
      await pause(Math.min(5 * (tries + 1), 200), this.runner.signal);
    }
    return false;
  }

  private listen(): void {
    const { sw, server } = this.environment;
    const { ports, cache, reports } = this;
    const wake = (): void => this.tasks.reconcile.wake();
    sw.ovsdb.on("change", wake).on("state", () => this.switchChanged());
    sw.ovsdb.on("change", () => this.tasks.restoreWait.wake());
    cache.on("change", wake).on("change", () => this.dataplane.started && this.stopwatch.serverChanged());
    server.on("state", wake).on("push", (push) => {
      cache.push(push);
      for (const manager of this.managers) manager.onPush?.(push);
    });
    server.on("ready", () => {
      this.reconciler.probed = true;
      this.pullEverything();
    });
    ports.on("unplugged", (port) => this.events.unplugged(port));
    ports.on("membership", () => {
      const ids = portIdsOf(ports.states.map(({ vif }) => vif));
      this.stopwatch.portsChanged(ports.dirty);
      const arrivals = this.dataplane.started ? [] : ports.states.flatMap(({ adopted, vif }) => (adopted ? [] : vif));
      cache.want(ids, arrivals.length < Math.min(ids.size, MOST_AHEAD) ? portIdsOf(arrivals) : undefined);
      reports.down.follow(ids);
    });
    // The other events come from a pass, and the end of every pass wakes the other tasks.
    ports.on("transition", ({ kind }) => {
      if (kind !== "revalidated" && kind !== "seen-down" && kind !== "reported-up") return;
      wake();
      reports.task.wake();
    });
    for (const { watch } of this.dataplane.bridges.values()) watch.start();
    this.packets.start();
  }

  private schedule(): void {
    const { runner, dataplane } = this;
    const wakeIf = (due: boolean): unknown => due && this.tasks.reconcile.wake();
    runner.every(TICK_MS, () => {
      const { retryDue } = dataplane.rows;
      // The broker may lie behind a physical bridge that has lost its flows.
      const awaitsBroker = this.reconciler.hold !== undefined && this.environment.server.state.kind !== "ready";
      if (retryDue) dataplane.rows.retry();
      wakeIf(retryDue || awaitsBroker || dataplane.setup.failingOpen.length > 0);
      if (this.phase.name !== this.observed) this.observe();
    });
    runner.every(CHECK_METERS_MS, async () => wakeIf((await orFailure(dataplane.meters.check())) === true));
    if (this.environment.settings.restoreSavedState) runner.every(REFRESH_MS, () => wakeIf(true));
    runner.every(RETRY_QUARANTINED_MS, () => {
      dataplane.desired.retry();
      wakeIf(dataplane.desired.quarantined.size > 0);
    });
    for (const manager of this.managers) {
      if (manager.recheckMs === undefined) continue;
      runner.every(manager.recheckMs, () => {
        manager.invalidate?.();
        this.serverTasks.wake();
      });
    }
  }

  private pullEverything(): void {
    const { health, tasks } = this;
    health.synced = false;
    health.pulls++;
    for (const manager of this.managers) manager.invalidate?.();
    void this.cache.resync().then(() => {
      health.pulls--;
      tasks.reconcile.wake();
    });
    tasks.reconcile.hurry();
    this.serverTasks.resume();
  }

  private switchChanged(lostBridge?: string): void {
    if (lostBridge !== undefined) this.reconciler.loseBridge(lostBridge);
    this.health.synced = false;
    this.tasks.reconcile.hurry();
    this.tasks.datapath.hurry();
    this.tasks.restoreWait.hurry();
    this.observe();
  }

  private async audit(): Promise<void> {
    // Two agents would repair each other's flows for ever.
    if (this.auditor.suspects.length > 0) refusePythonAgent(this.environment.settings, this.environment.machine);
    if (await this.auditor.step()) this.tasks.reconcile.wake();
  }

  /** The reply to a bundle does not wait for the datapath's cache, which may still drop what the new flows allow. */
  private async awaitDatapath(): Promise<void> {
    const due = this.ports.dirty.flatMap((port) => {
      const { committed, effective } = port.state;
      return committed && committed !== effective ? { port, installed: committed } : [];
    });
    if (due.length > 0) await this.environment.sw.vswitchd.revalidated();
    for (const { port, installed } of due) this.ports.send(port, { kind: "revalidated", installed });
  }

  private pass(): Promise<void> {
    this.stopwatch.beforePass();
    return this.reconciler.pass();
  }

  private afterPass(): void {
    const { dirty } = this.ports;
    this.stopwatch.afterPass(dirty, this.tasks.reconcile.failure === undefined && this.dataplane.integration.inStep);
    this.changes.groups(this.reconciler.decisions.resources);
    this.changes.ports(dirty);
    this.events.owners(this.reconciler.quarantined);
    this.events.ports(dirty);
    for (const task of [this.tasks.audit, this.tasks.datapath, this.reports.task]) task.wake();
    if (!this.dataplane.restoreWait.atRest) this.tasks.restoreWait.wake();
    for (const manager of this.managers) manager.afterPass?.();
    this.reports.up.track(dirty);
    this.ports.markClean(dirty);
    this.health.afterPass(dirty);
    this.observe();
  }

  private observe(): void {
    const { phase } = this;
    this.observed = phase.name;
    this.events.phase(phase, this.dataplane.started);
    this.emit("change");
  }
}

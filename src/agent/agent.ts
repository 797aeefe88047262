// Joins the inputs to four loops: they write the switch, audit it, wait for its datapath and talk to the server.
import { EventEmitter } from "node:events";
import type { AgentState } from "../neutron/link.js";
import { Backoff, pause } from "../util/backoff.js";
import { Auditor } from "./auditor.js";
import { Departures } from "./departures.js";
import type { Feature, FeatureEvents } from "./feature.js";
import { findProblems, isOverdue, LaggingPorts, type Problem } from "./health.js";
import { Loop } from "./loop.js";
import { Narrator } from "./narrator.js";
import { Peers } from "./peers.js";
import { Planner } from "./planner.js";
import { findPythonAgent, Rival, TooOld } from "./preflight.js";
import { isEffective, settle } from "./readiness.js";
import { Reconciler } from "./reconciler.js";
import { Reporter } from "./reporter.js";
import { RowWriter } from "./row-writer.js";
import { isForeseen, type World } from "./world.js";

export type Phase =
  /** Something around the agent is missing. The switch keeps what it has. */
  | { readonly name: "holding"; readonly reason: string }
  | { readonly name: "syncing"; readonly reason: string }
  /** Nothing is missing, but packets do not meet what the server says, or work is overdue. */
  | { readonly name: "out-of-sync"; readonly reason: string }
  | { readonly name: "in-sync"; readonly reason?: undefined };

export type FeatureMaker = (world: World, events: FeatureEvents) => Feature;

const LOCK = "holdfast";
/** Work turns overdue with no event to tell of it. */
const TICK_MS = 1000;
const RETRY_SET_ASIDE_MS = 30_000;
/** Asking for l2population's tables costs the server a report for each network, and every agent a message. */
const RECHECK_PEERS_MS = 3_600_000;

export class Agent extends EventEmitter<{ change: [] }> {
  readonly planner: Planner;
  readonly reconciler: Reconciler;
  /** How often something that somebody else had changed was put right. */
  repairs = 0;
  /** When the switch last came to agree with all that the server holds. */
  lastSync: number | undefined;
  private readonly features: readonly Feature[];
  private readonly peers: Peers;
  private readonly reporter: Reporter;
  private readonly auditor: Auditor;
  private readonly narrator: Narrator;
  private readonly writer: RowWriter;
  private readonly lagging = new LaggingPorts();
  private readonly loops: Readonly<Record<"switch" | "audit" | "datapath" | "server", Loop>>;
  private readonly stopping = new AbortController();
  /** Whether the last gap in what the agent knows has been closed. */
  private synced = false;
  private pulls = 0;
  private observed: Phase["name"] | undefined;
  private announced: string | undefined;

  constructor(
    readonly world: World,
    makers: readonly FeatureMaker[] = [],
  ) {
    super();
    const { log, settings } = world;
    const wake = (afterMs?: number): void => this.loops.switch.wake(afterMs);
    this.loops = {
      switch: new Loop("program the switch", () => this.reconciler.pass(), new Backoff(100, 2000), log),
      audit: new Loop("audit the flows", () => this.audit(), new Backoff(100, 2000), log),
      datapath: new Loop("confirm ports", () => this.awaitDatapath(), new Backoff(100, 1000), log),
      server: new Loop("report to the server", () => this.report(), new Backoff(500, 10_000), log),
    };
    const repaired = (what: string): void => {
      this.repairs++;
      log.warn(`Repaired ${what}, which somebody else had changed`);
    };
    const writer = (this.writer = new RowWriter(world.ovsdb));
    const features = (this.features = makers.map((make) => make(world, { wake: () => wake(), writer, repaired })));
    const planner = (this.planner = new Planner(world, features));
    const peers = (this.peers = new Peers(settings.tunnels));
    const departures = new Departures(world);
    const bridgeChanged = (): void => this.switchChanged();
    const team = { planner, peers, departures, features, writer, wake, bridgeChanged, repaired };
    this.reconciler = new Reconciler(world, team);
    this.reporter = new Reporter(world, planner, peers, departures, (afterMs) => this.loops.server.wake(afterMs));
    this.auditor = new Auditor(world, this.reconciler.flows.bridges, (afterMs) => this.loops.audit.wake(afterMs));
    this.narrator = new Narrator(log);
  }

  get phase(): Phase {
    const { link } = this.world;
    const { hold, started } = this.reconciler;
    const outage = this.switchOutage() ?? this.loops.switch.failure;
    if (outage !== undefined) return { name: "holding", reason: outage };
    if (hold && !hold.syncing) return { name: "holding", reason: hold.reason };
    if (link.state.kind !== "ready") return { name: "holding", reason: link.state.reason ?? "probing the server" };
    const bridges = [...this.reconciler.flows.bridges.values()];
    const [problem] = this.problems;
    if (problem) return { name: "out-of-sync", reason: problem.reason };
    if (!started) return { name: "syncing", reason: hold?.reason ?? "installing flows" };
    const lost = bridges.find(({ watch }) => !watch.connected);
    if (lost) return { name: "holding", reason: `the bridge ${lost.name} does not answer` };
    const changed = bridges.find(({ inDoubt, known }) => inDoubt || !known);
    if (this.synced && changed) return { name: "syncing", reason: `checking the flows of ${changed.name}` };
    return this.synced ? { name: "in-sync" } : { name: "syncing", reason: this.outstanding() ?? "finishing" };
  }

  /** Work for the server is left out while the server is away, since that is the cause. */
  get problems(): Problem[] {
    const { link, mirror } = this.world;
    const { loops, reconciler } = this;
    const atSwitch = [loops.switch, loops.audit, loops.datapath, reconciler];
    const reports = reconciler.started ? [this.reporter] : [];
    const atServer = link.state.kind === "ready" ? [mirror, ...reports, ...this.features] : [];
    const work = [...atSwitch, ...atServer].map(({ oldestDue }) => oldestDue);
    return findProblems(reconciler.flows.bridges.values(), reconciler.setAside, this.lagging, work);
  }

  /** When the pass of the switch's loop that is under way began. Each of its steps has a time-out. */
  get busySince(): number | undefined {
    return this.loops.switch.busySince;
  }

  /**
   * For `report_state`. Absent while the host can wire no port, so that none is bound to it. The first report of a
   * session still goes while the switch answers, since only a registered agent learns that it may go on.
   */
  get heartbeat(): AgentState | undefined {
    const { ovsdb, link } = this.world;
    const { view } = ovsdb;
    if (view === undefined || this.switchOutage() !== undefined) return undefined;
    if (link.state.kind === "ready" && this.wiresNothing()) return undefined;
    return { devices: this.planner.plugs.length, datapathTypes: view.datapathTypes, ifaceTypes: view.ifaceTypes };
  }

  /** Runs until `stop`. Rejects with a `Rival`, a `Mistake` or `TooOld`, or with an error that nobody foresaw. */
  async run(onClaimed?: () => Promise<void>): Promise<void> {
    const { signal } = this.stopping;
    try {
      if (!(await this.claim())) return;
      await onClaimed?.();
      const evicted = new Promise<never>((_, reject) => {
        this.world.ovsdb.on("lock-lost", () => reject(new Rival("Another holdfast has taken over this switch.")));
        this.world.link.on("refused", ({ message }) => reject(new TooOld(message)));
      });
      this.listen();
      const loops = [
        this.loops.switch.run(signal, () => this.afterPass()),
        this.loops.audit.run(signal, () => this.observe()),
        this.loops.datapath.run(signal, () => this.observe()),
        this.loops.server.run(signal, () => this.observe()),
        this.every(TICK_MS, () => this.tick()),
        this.every(RETRY_SET_ASIDE_MS, () => this.retrySetAside()),
        this.every(RECHECK_PEERS_MS, () => this.recheckPeers()),
      ];
      // A stop does not wait for a pass: any instant is as safe as any other.
      await Promise.race([...loops, evicted]);
    } finally {
      await this.release();
    }
  }

  stop(): void {
    this.stopping.abort();
  }

  /** Pulls everything again and audits the switch. The phase is `syncing` until that is done. */
  resync(): void {
    this.auditor.doubt();
    this.reconciler.flows.desired.retry();
    this.writer.retry();
    this.pull();
  }

  /** One agent for each switch. OVSDB frees the lock when its holder dies, in whichever container. */
  private async claim(): Promise<boolean> {
    const { ovsdb, settings, machine } = this.world;
    ovsdb.start();
    for (let tries = 0; !this.stopping.signal.aborted; tries++) {
      const python = findPythonAgent(settings, machine);
      if (python) throw python;
      try {
        if (await ovsdb.lock(LOCK)) return true;
        throw new Rival("Another holdfast is running on this host: it holds the lock in OVSDB.");
      } catch (error) {
        if (!isForeseen(error)) throw error;
      }
      if (tries > 10) this.observe();
      await pause(Math.min(5 * (tries + 1), 200), this.stopping.signal);
    }
    return false;
  }

  private listen(): void {
    const { ovsdb, link, mirror } = this.world;
    const { loops } = this;
    ovsdb.on("change", () => loops.switch.wake());
    ovsdb.on("state", () => this.switchChanged());
    mirror.on("change", () => loops.switch.wake());
    link.on("push", (push) => mirror.push(push));
    link.on("notice", (notice) => {
      if (notice.kind !== "dvr-macs" && this.peers.hear(notice)) loops.switch.wake();
    });
    link.on("state", () => loops.switch.wake());
    link.on("ready", () => {
      this.reconciler.probed = true;
      this.pull();
    });
    for (const { watch } of this.reconciler.flows.bridges.values()) watch.start();
  }

  private async release(): Promise<void> {
    const { ovsdb, link, mirror } = this.world;
    this.stop();
    for (const feature of this.features) feature.stop?.();
    for (const { watch } of this.reconciler.flows.bridges.values()) watch.stop();
    mirror.stop();
    ovsdb.stop();
    await link.stop();
  }

  private pull(): void {
    this.synced = false;
    this.pulls++;
    this.peers.doubt();
    this.reporter.resume();
    void this.world.mirror.resync().then(() => {
      this.pulls--;
      this.loops.switch.wake();
    });
    this.loops.switch.hurry();
    this.loops.server.hurry();
  }

  private switchChanged(): void {
    this.synced = false;
    this.loops.switch.hurry();
    this.loops.datapath.hurry();
    this.observe();
  }

  private switchOutage(): string | undefined {
    const { state, view } = this.world.ovsdb;
    const { name, watch, swapped } = this.reconciler.flows.integration;
    if (!state.connected) return `no connection to ovsdb-server: ${state.reason ?? "connecting"}`;
    return swapped && view?.bridges.has(name) && !watch.connected ? "ovs-vswitchd does not answer" : undefined;
  }

  private wiresNothing(): boolean {
    const { hold, flows } = this.reconciler;
    const stalled = [this.loops.switch, this.loops.datapath, this.reconciler].some((it) => isOverdue(it.oldestDue));
    return hold?.syncing === false || flows.integration.bypass !== undefined || stalled;
  }

  private tick(): void {
    const { retryDue } = this.writer;
    if (retryDue) this.writer.retry();
    if (retryDue || this.reconciler.hasTimedWork) this.loops.switch.wake();
    if (this.phase.name !== this.observed) this.observe();
  }

  private async audit(): Promise<void> {
    if (await this.auditor.step()) this.loops.switch.wake();
  }

  /** A bundle's reply does not wait for the datapath's cache, which may still drop what the new flows allow. */
  private async awaitDatapath(): Promise<void> {
    const due = this.planner.unsettled.flatMap((plug) =>
      plug.confirmed === plug.effective ? [] : { plug, proof: plug.confirmed },
    );
    if (due.length === 0) return;
    await this.world.vswitchd.revalidated();
    for (const { plug, proof } of due) if (plug.confirmed === proof) plug.effective = proof;
    this.loops.switch.wake();
    this.loops.server.wake();
  }

  private async report(): Promise<void> {
    if (!this.reconciler.started || this.world.link.state.kind !== "ready" || !(await this.reporter.step())) return;
    this.loops.switch.wake();
    this.loops.server.wake();
  }

  private afterPass(): void {
    this.narrator.owners(this.reconciler.setAside);
    const { unsettled } = this.planner;
    this.narrator.ports(unsettled);
    this.lagging.see(unsettled);
    this.loops.audit.wake();
    this.loops.datapath.wake();
    this.loops.server.wake();
    this.reporter.review(unsettled);
    unsettled.forEach(settle);
    if (!this.synced && this.reconciler.started && this.loops.switch.settled && this.outstanding() === undefined) {
      this.synced = true;
      this.lastSync = Date.now();
      this.world.link.synced();
    }
    this.observe();
  }

  private outstanding(): string | undefined {
    const { done, total } = this.world.mirror.progress;
    if (this.pulls > 0) return `pulling objects from the server (${done} of ${total})`;
    const behind = [...this.reconciler.flows.bridges.values()].find(({ inForce }) => !inForce);
    if (behind) return `installing flows on ${behind.name}`;
    if (this.auditor.owing) return this.loops.audit.failure ?? "auditing the flows";
    if (this.planner.unsettled.some((plug) => !plug.obstacle && !isEffective(plug)))
      return this.loops.datapath.failure ?? "confirming ports";
    return this.reporter.awaitsTables ? "asking for tunnel peers" : undefined;
  }

  private observe(): void {
    const { name, reason } = this.phase;
    const lines = {
      holding: `Holding: ${reason ?? ""}`,
      "out-of-sync": `Out of sync: ${reason ?? ""}`,
      "in-sync": "In sync",
    };
    this.observed = name;
    if (name !== "syncing" && lines[name] !== this.announced) {
      this.announced = lines[name];
      const isTrouble = name === "out-of-sync" || (name === "holding" && this.reconciler.started);
      this.world.log[isTrouble ? "warn" : "info"](this.announced);
    }
    this.emit("change");
  }

  private retrySetAside(): void {
    const { desired } = this.reconciler.flows;
    if (desired.setAside.size === 0) return;
    desired.retry();
    this.loops.switch.wake();
  }

  private recheckPeers(): void {
    this.peers.doubt();
    this.loops.server.wake();
  }

  private async every(ms: number, work: () => void): Promise<void> {
    const { signal } = this.stopping;
    for (;;) {
      await pause(ms * (0.5 + Math.random()), signal);
      if (signal.aborted) return;
      work();
    }
  }
}

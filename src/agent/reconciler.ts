// The one writer. Inputs only change the model and wake it, and each pass takes the switch to what the model says.
import type { Host } from "../model/host.js";
import { renewed } from "../model/same.js";
import { portIdsOf } from "../model/vif.js";
import type { Obstacle } from "../model/wiring.js";
import { SwitchError } from "../openflow/ofctl.js";
import { compileHost, ownersBehind } from "../pipeline/compile.js";
import type { Owner } from "../pipeline/part.js";
import { innerOfport, patchFor } from "../pipeline/patches.js";
import { isTagged } from "../pipeline/port-rows.js";
import { portOwner } from "../pipeline/ports.js";
import type { Overdue } from "../util/backlog.js";
import { nextTurn } from "../util/turns.js";
import type { Bridge } from "./bridge.js";
import { findCutOffs } from "./cut-off.js";
import type { Departures } from "./departures.js";
import type { Feature } from "./feature.js";
import { Flows } from "./flows.js";
import { openHostTraffic } from "./host-traffic.js";
import { readInheritance, type Inheritance } from "./inheritance.js";
import { LearnedMacs } from "./learned-macs.js";
import { upOn, type Peers } from "./peers.js";
import type { Planner } from "./planner.js";
import { findMistakes, findRefusal, refuseOldSwitch } from "./preflight.js";
import type { Plug } from "./readiness.js";
import { Overtaken, type RowWriter } from "./row-writer.js";
import { Rows } from "./rows.js";
import type { World } from "./world.js";

const LATE_RECHECK_MS = 1000;
const OVERTAKEN_MS = 5;

export interface Team {
  readonly planner: Planner;
  readonly peers: Peers;
  readonly departures: Departures;
  readonly features: readonly Feature[];
  readonly writer: RowWriter;
  readonly wake: (afterMs?: number) => void;
  /** A bridge has begun or ceased to answer. */
  readonly bridgeChanged: () => void;
  readonly repaired: (what: string) => void;
}

/** What keeps a run from its first write of flows. */
export interface Hold {
  readonly reason: string;
  /** It is only waiting for answers that are on their way. */
  readonly syncing: boolean;
}

export class Reconciler {
  readonly flows: Flows;
  /** Whether the server has answered the probe in this run. */
  probed = false;
  hold: Hold | undefined = { reason: "reading the switch", syncing: true };
  /** What the last pass compiled. */
  host: Host | undefined;
  private inheritance: Inheritance | undefined;
  /** Since when every pass has lost a race for the switch's rows. */
  private overtakenSince: number | undefined;
  private readonly rows: Rows;
  private readonly learnedMacs: LearnedMacs;
  private readonly bridges: ReadonlyMap<string, Bridge>;
  private readonly integration: Bridge;

  constructor(
    private readonly world: World,
    private readonly team: Team,
  ) {
    const { wake, repaired, bridgeChanged } = team;
    this.flows = new Flows(world, { wake, repaired, up: bridgeChanged, down: (name) => this.lose(name) });
    this.bridges = this.flows.bridges;
    this.integration = this.flows.integration;
    this.rows = new Rows(world, team.writer, this.bridges, repaired);
    this.learnedMacs = new LearnedMacs(world, this.integration);
  }

  get started(): boolean {
    return this.integration.swapped;
  }

  /** The owners whose flows or rows the switch does not take, and why. */
  get setAside(): Map<Owner, string> {
    return new Map([...this.flows.desired.setAside, ...this.team.writer.setAside, ...this.rows.unopened]);
  }

  get oldestDue(): Overdue | undefined {
    const since = this.overtakenSince;
    return since === undefined ? undefined : { what: "a write to rows that somebody else keeps changing", since };
  }

  /** Whether a pass has work that no event announces. */
  get hasTimedWork(): boolean {
    const waitsForBroker = this.hold !== undefined && this.world.link.state.kind !== "ready";
    return waitsForBroker || this.rows.failingOpen.length > 0;
  }

  async pass(): Promise<void> {
    const { ovsdb, mirror } = this.world;
    const { planner, wake } = this.team;
    // Reading a big reply and a pass over its ports would together keep the keep-alives waiting.
    await nextTurn();
    if (!ovsdb.state.connected) return;
    try {
      // Asked until the swap, since the switch may not have been running at first.
      if (!this.started) await refuseOldSwitch(this.world.vswitchd);
      this.see();
      this.inheritance ??= await this.inherit();
      if (await this.hasLostWhatItHeldFor(this.inheritance))
        this.inheritance = { ...this.inheritance, pipeline: "none" };
      if (this.probed) planner.decide(this.rows.view, mirror.cloud);
      if (!this.started) this.hold = this.findHold(this.inheritance);
      // Whatever unsettles another plug meanwhile also brings another pass.
      const { unsettled } = planner;
      await this.rows.withdrawFalseMarks(unsettled);
      if (!this.hold) await this.reconcile(this.inheritance, unsettled);
      if (this.hold) await openHostTraffic(this.world, this.rows.view, this.bridges);
      this.overtakenSince = undefined;
    } catch (error) {
      if (!(error instanceof Overtaken)) throw error;
      this.overtakenSince ??= performance.now();
      wake(OVERTAKEN_MS);
    }
  }

  private lose(bridge: string): void {
    const { planner, bridgeChanged } = this.team;
    const behind = ({ wiring }: Plug): boolean =>
      !!wiring && patchFor(wiring.segment, this.world.settings)?.bridge === bridge;
    this.distrust(bridge === this.integration.name ? planner.plugs : planner.plugs.filter(behind));
    bridgeChanged();
  }

  private distrust(plugs: readonly Plug[]): void {
    for (const plug of plugs) Object.assign(plug, { confirmed: undefined, effective: undefined, markHolds: false });
  }

  private see(): void {
    const { planner, departures } = this.team;
    if (!planner.see(this.rows.view)) return;
    const ids = portIdsOf(planner.plugs.map(({ vif }) => vif));
    this.world.mirror.want(ids);
    departures.see(ids);
  }

  /** Comes before the link to the server, whose notices change what is read here. */
  private async inherit(): Promise<Inheritance> {
    const { settings, machine, log, link } = this.world;
    const { planner, peers, departures } = this.team;
    const { view } = this.rows;
    const inheritance = await readInheritance(this.world, view).catch(async (error: unknown) => {
      if (error instanceof SwitchError) this.distrust(planner.plugs);
      await this.rows.withdrawFalseMarks(planner.plugs);
      throw error;
    });
    const mistake = findRefusal(settings, view, machine, inheritance);
    if (mistake) throw mistake;
    for (const { option, message, mend } of inheritance.losses) log.warn(`${option}: ${message}. ${mend}.`);
    planner.inherit(inheritance);
    peers.inherit(inheritance.remotes, view, settings.bridges.tunnel);
    if (inheritance.pipeline === "holdfast") departures.inherit(view.bridges.get(this.integration.name));
    for (const [name, bridge] of this.bridges) bridge.staleFlows = inheritance.flowCounts.get(name) ?? 0;
    const whose = { holdfast: "holdfast's flows", other: "another agent's flows", none: "no flows" }[
      inheritance.pipeline
    ];
    log.info(`Found ${planner.plugs.length} Neutron ports and ${whose} on ${this.integration.name}`);
    if (inheritance.damagedEntries > 0)
      log.warn(`${inheritance.damagedEntries} inherited tunnel entries lead to no tunnel port`);
    link.start();
    return inheritance;
  }

  /** A hold protects the predecessor's flows. Once the switch has lost them, it would only keep every guest dark. */
  private async hasLostWhatItHeldFor({ pipeline }: Inheritance): Promise<boolean> {
    const { watch } = this.integration;
    return this.hold?.syncing === false && pipeline !== "none" && watch.connected && (await watch.count()) === 0;
  }

  /** The first write replaces everything, so it waits until nothing that carries traffic would be left out. */
  private findHold(inheritance: Inheritance): Hold | undefined {
    const { settings, machine } = this.world;
    const { planner, features, wake } = this.team;
    const late = findMistakes(settings, this.rows.view, machine).find(({ mayBeLate }) => mayBeLate);
    if (late) {
      wake(LATE_RECHECK_MS);
      return { reason: `${late.option}: ${late.message}`, syncing: false };
    }
    if (!this.probed) return { reason: "probing the server", syncing: true };
    const inherited = planner.plugs.filter((plug) => plug.inherited);
    // A port that has been described once is not waited for again, or its tenant could keep changing it.
    const undecided = inherited.filter(({ wiring }) => wiring === undefined);
    const unknown = undecided.filter(({ obstacle }) => obstacle?.kind === "unknown").length;
    if (unknown > 0)
      return { reason: `waiting for the server to describe ${unknown} of ${inherited.length} ports`, syncing: true };
    const lack = features.map((feature) => feature.lacks?.()).find((reason) => reason !== undefined);
    if (lack !== undefined) return { reason: lack, syncing: true };
    return this.holdForPorts(inheritance);
  }

  private holdForPorts(inheritance: Inheritance, host?: Host): Hold | undefined {
    const ownersAside = (plug: Plug): Owner[] => (host ? this.ownersAside(plug, host) : []);
    const [first] = findCutOffs(this.team.planner.plugs, this.world.settings, inheritance, ownersAside);
    return first && { reason: first.reason, syncing: false };
  }

  private async reconcile(inheritance: Inheritance, unsettled: readonly Plug[]): Promise<void> {
    const { planner, peers, departures, features } = this.team;
    const { rows } = this;
    const swapped = [...this.bridges.values()].every((bridge) => bridge.swapped);
    const networks = planner.networks(rows.view, swapped ? new Set() : inheritance.localVlans);
    const planned = {
      settings: this.world.settings,
      view: rows.view,
      cloud: planner.cloud,
      networks,
      ...peers.plan(networks, upOn(this.world.settings.host, planner.cloud)),
    };
    const reachable = new Set(networks.filter((network) => peers.reaches(network)));

    await rows.prepareManager();
    await rows.prepareBridges();
    await rows.seal(unsettled, (plug) => this.isToBeWired(plug, planned));
    await rows.prepareTunnels({ ...planned, view: rows.view });
    const intact = this.integration.inStep && this.flows.desired.setAside.size === 0;
    for (const feature of features) await feature.beforeFlows?.({ ...planned, view: rows.view }, intact);
    // New rows have brought new ofports. Neutron ports that have arrived meanwhile are left to the next pass.
    const host = (this.host = { ...planned, view: rows.view });
    if (!this.integration.watch.connected) return;

    await this.flows.compile(compileHost(host).concat(...features.map((feature) => feature.parts?.(host) ?? [])));
    this.learnedMacs.forgetArrivals(unsettled);
    if (!(await this.install(host, inheritance))) return;

    await rows.secureBridges();
    await Promise.all(Array.from(this.bridges.values(), (bridge) => bridge.confirmEntry()));

    const inPlace = unsettled.filter((plug) => this.isInPlace(plug, host));
    const roll = departures.rollChange(host.view.bridges.get(this.integration.name));
    const wired = await rows.open(host, unsettled, inPlace, roll);
    for (const feature of features) await feature.afterFlows?.(host);
    for (const plug of wired) {
      const { wiring, network } = plug;
      if (!wiring || !network || !this.isInPlace(plug, host)) continue;
      plug.confirmed = renewed(plug.confirmed, {
        wiring,
        localVlan: network.localVlan,
        reachable: reachable.has(network),
      });
    }
    await rows.mark(unsettled);
    this.flows.release(planner.localVlans, host);
  }

  /** Returns false if the first swap is held. */
  private async install(host: Host, inheritance: Inheritance): Promise<boolean> {
    const { planner, wake } = this.team;
    await this.flows.clean(planner.newVlans);
    for (;;) {
      const troubled =
        this.flows.desired.setAside.size > 0 ? planner.plugs.filter((plug) => this.troubleOf(plug, host)) : [];
      for (const plug of troubled) plug.obstacle = this.troubleOf(plug, host);
      if (!this.started && (this.hold = this.holdForPorts(inheritance, host))) return false;
      for (const plug of troubled) plug.markHolds &&= plug.confirmed !== undefined;
      if (inheritance.pipeline === "other") await this.learnedMacs.inherit(host);
      if (await this.flows.install()) return true;
      wake();
    }
  }

  private ownersAside({ wiring, network }: Plug, host: Host): Owner[] {
    const { setAside } = this.flows.desired;
    if (setAside.size === 0 || !wiring || !network) return [];
    return ownersBehind(host, network, wiring).filter((name) => setAside.has(name));
  }

  private troubleOf(plug: Plug, host: Host): Obstacle | undefined {
    const [owner] = this.ownersAside(plug, host);
    return owner === undefined
      ? undefined
      : { kind: "set-aside", reason: `${owner} is set aside: ${this.flows.desired.setAside.get(owner) ?? ""}` };
  }

  /** A new port whose flows are set aside stays unwired. One that was wired runs on with the flows that are left. */
  private isToBeWired(plug: Plug, host: Host): boolean {
    const { network, wiring, confirmed, inherited, vif } = plug;
    if (!network || !wiring) return false;
    const aside = !this.started || confirmed ? [] : this.ownersAside(plug, host);
    return (
      aside.length === 0 || (inherited && isTagged(vif.row, network.localVlan) && !aside.includes(portOwner(wiring)))
    );
  }

  private isInPlace(plug: Plug, host: Host): boolean {
    if (!plug.network || !this.integration.inForce || this.troubleOf(plug, host)) return false;
    const patch = patchFor(plug.network.segment, host.settings);
    return (
      !patch ||
      (this.bridges.get(patch.bridge)?.inForce === true && innerOfport(patch, host.view, host.settings) !== undefined)
    );
  }
}

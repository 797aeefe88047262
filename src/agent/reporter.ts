// Tells the server which ports are up and down, and asks it for tunnel peers. It runs beside the reconciler, so that a
// slow server never delays the switch. A port's next report waits until its last has been answered.
import { lastGood } from "../model/cloud.js";
import type { Role, Wiring } from "../model/host.js";
import type { Port } from "../model/objects.js";
import type { Uuid } from "../model/values.js";
import { activeBinding, isBoundToStay, isSwitched, statusOn } from "../model/wiring.js";
import { PORTS_PER_PULL } from "../neutron/api.js";
import { Backlog, oldestOf, type Overdue } from "../util/backlog.js";
import { Patience } from "../util/patience.js";
import type { Departures } from "./departures.js";
import { isBeingErased, isUnreported, upNote } from "./notes.js";
import type { Peers } from "./peers.js";
import { describePlug, type Planner } from "./planner.js";
import { isEffective, type Plug } from "./readiness.js";
import { shareOut } from "./report-calls.js";
import { Rests } from "./rests.js";
import { TableRequests, type TableRequest } from "./table-requests.js";
import type { World } from "./world.js";

/** The server takes about 150 ms for each port, and a port that is plugged meanwhile waits for the batch. */
const BATCH = 12;
const CALLS_PER_BATCH = 3;
const BACKGROUND_BATCH = 5;
/** How long a batch waits for the pull of one of its ports, before it goes without. */
const VERIFY_MS = 2000;

/** What could be said of a port now. It is true only until the next wait, which gives the port time to change. */
interface Report {
  readonly plug: Plug;
  readonly port: Port;
  readonly wiring: Wiring;
  readonly note: string;
}

const plugsOf = (reports: readonly Report[]): Plug[] => reports.map(({ plug }) => plug);
const idsOf = (reports: readonly Report[]): Uuid[] => reports.map(({ port }) => port.id);
const inRole = (role: Role, plugs: readonly Plug[]): Plug[] => plugs.filter(({ wiring }) => wiring?.role === role);

/**
 * The start of a migration turns the port DOWN, and l2population then leaves it out of the tables that it sends. Only
 * a report in the source's name makes it ACTIVE. The target makes that one, since Nova takes it for the target's word.
 */
function downSourceOf({ port, wiring }: Report): string | undefined {
  const binding = wiring.role === "incoming" && port.status !== "ACTIVE" ? activeBinding(port) : undefined;
  return binding && isSwitched(binding) ? binding.host : undefined;
}

export class Reporter {
  /** The port's revision at its last up report. A port that stays DOWN, as for DHCP, is not reported in a loop. */
  private readonly reportedAt = new WeakMap<Plug, number>();
  private readonly verifying = new WeakMap<Plug, Promise<void>>();
  /** Their ports have been pulled since they were plugged. */
  private readonly verified = new WeakSet<Plug>();
  /** Their ports have been pulled since they were first refused. */
  private readonly appealed = new WeakSet<Plug>();
  private readonly ups = new Backlog<Plug>(({ vif }) => `reporting port ${vif.portId ?? vif.row.name} up`);
  private reviewed: readonly Plug[] = [];
  private readonly endpoints = new Backlog<string>((type) => `registering this host's ${type} endpoint`);
  private readonly networks = new Backlog<Uuid>((id) => `asking for the tunnel peers of network ${id}`);
  private readonly rests: Rests;
  private readonly downRests: Rests;
  private readonly tables: TableRequests;
  /** Something has ended between steps, of which the switch may have to hear. */
  private news = false;

  constructor(
    private readonly world: World,
    private readonly planner: Planner,
    private readonly peers: Peers,
    private readonly departures: Departures,
    private readonly wakeLoop: (afterMs?: number) => void,
  ) {
    const out = new Map<string, number>();
    this.rests = new Rests("report to the server", world.log, () => this.wake(), out);
    this.downRests = new Rests("report to the server", world.log, () => this.wake(), out);
    this.tables = new TableRequests(world, peers, this.rests);
  }

  /** Brings each plug's `reportDue` up to date. */
  review(plugs: readonly Plug[]): void {
    for (const plug of plugs) {
      const report = this.reportOf(plug);
      plug.reportDue = report === undefined || this.isDue(report);
      if (!plug.reportDue) this.ups.done(plug);
      else if (report) this.ups.add(plug);
      else this.ups.drop(plug);
    }
    if (this.reviewed !== this.planner.plugs && this.ups.size > 0) this.ups.keepOnly(new Set(this.planner.plugs));
    this.reviewed = this.planner.plugs;
    this.reviewPeers();
  }

  /** The report or question that has been due longest. A long line counts only from when it last moved. */
  get oldestDue(): Overdue | undefined {
    return oldestOf([this.ups.oldest(), this.endpoints.oldest(), this.networks.oldest(), this.departures.oldestDue]);
  }

  /** The server is back, so whatever failed may be tried at once. */
  resume(): void {
    this.rests.clear();
    this.downRests.clear();
  }

  /** Whether a network lacks a table that can be had. */
  get awaitsTables(): boolean {
    return this.tables.lackedBy(this.planner.plugs).some((plug) => this.canAsk(plug));
  }

  /** Does the most urgent thing. Returns whether anything may have changed. It rejects for no foreseen reason. */
  async step(): Promise<boolean> {
    const { news } = this;
    this.news = false;
    this.reviewPeers();
    this.appealRefusals();
    if (await this.register()) return true;
    // Ups and downs take turns, so that a long line of either does not hold up the other.
    const arrivals = await this.reportArrivals();
    const departures = await this.departures.report(() => this.planner.plugs, this.downRests);
    return arrivals || departures || (await this.departures.search(this.downRests)) || news;
  }

  private wake(): void {
    this.news = true;
    this.wakeLoop();
  }

  private canAsk(plug: Plug): boolean {
    return plug.wiring?.role === "incoming" ? isEffective(plug) : !!this.reportOf(plug);
  }

  private reviewPeers(): void {
    const lacking = new Set<Uuid>();
    for (const plug of this.tables.lackedBy(this.planner.plugs)) {
      const id = plug.wiring?.networkId;
      if (id !== undefined && !lacking.has(id) && this.canAsk(plug)) lacking.add(id);
    }
    this.networks.replace(lacking);
    this.endpoints.replace(new Set(this.peers.unregistered));
  }

  /** A new plug may have been refused on its predecessor's record, and the push that replaces it may never come. */
  private appealRefusals(): void {
    const refused = this.planner.plugs.filter(
      (plug) => plug.obstacle?.kind === "refused" && !plug.inherited && !this.appealed.has(plug),
    );
    for (const plug of refused) this.appealed.add(plug);
    const ids = refused.flatMap(({ vif, answer }) =>
      vif.interface.ofport === undefined ? [] : (lastGood(answer)?.id ?? []),
    );
    if (ids.length > 0) void this.world.mirror.refreshPorts(ids);
  }

  /** Registers this host's endpoint for one type of tunnel, if that is due. */
  private async register(): Promise<boolean> {
    const { link, settings } = this.world;
    const type = this.peers.unregistered.find((name) => !this.rests.has(name));
    const localIp = settings.tunnels?.localIp;
    if (type === undefined || localIp === undefined) return false;
    await this.rests.attempt([type], () => this.peers.register(type, () => link.api.tunnelSync(type, localIp)));
    return true;
  }

  /** Gets the tables that are missing, or else reports one batch up. */
  private async reportArrivals(): Promise<boolean> {
    if (await this.getTables(this.tableRequests())) return true;
    const waiting = this.planner.plugs.filter(({ reportDue }) => reportDue);
    const line = this.firstDue(waiting, PORTS_PER_PULL, (report) => this.isAwaited(report));
    const batch = line.length > 0 ? line.slice(0, BATCH) : this.firstDue(waiting, BACKGROUND_BATCH, () => true);
    if (batch.length === 0) return false;
    await this.rests.attempt(idsOf(batch), () => this.reportUp(plugsOf(batch), false, plugsOf(line.slice(BATCH))));
    return true;
  }

  /** Looks no further than it must: thousands may be in line. */
  private firstDue(plugs: readonly Plug[], most: number, qualifies: (report: Report) => boolean): Report[] {
    return this.rests.pick(this.dueAmong(plugs, qualifies), ({ port }) => port.id, most);
  }

  private *dueAmong(plugs: readonly Plug[], qualifies: (report: Report) => boolean): Generator<Report> {
    for (const plug of plugs) {
      const report = this.reportOf(plug);
      if (report && !this.isBeingVerified(plug) && this.isDue(report) && qualifies(report)) yield report;
    }
  }

  /** A port that is bound here is the surest to be answered, and the target of a migration never is. */
  private tableRequests(): TableRequest[] {
    const lacking = this.tables.lackedBy(this.planner.plugs);
    const free = this.reportsOf(lacking).filter(
      ({ plug, port }) => !this.rests.has(port.id) && !this.isBeingVerified(plug),
    );
    const reports = free.filter(({ port }) => !this.rests.hasFailed(port.id));
    const due = reports.filter((report) => this.isDue(report));
    // A port that is to be reported anyway asks at no extra cost.
    const reportable = plugsOf([...due.filter((report) => this.isAwaited(report)), ...due, ...reports, ...free]);
    const incoming = inRole("incoming", lacking).filter(isEffective);
    const requests = this.tables.wantedBy([
      ...inRole("bound", reportable),
      ...inRole("standby", reportable),
      ...incoming,
    ]);
    return requests.filter(({ networkId }) => !this.rests.has(networkId));
  }

  private async getTables(requests: readonly TableRequest[]): Promise<boolean> {
    const localIp = this.world.settings.tunnels?.localIp;
    if (localIp === undefined) return false;
    const incoming = requests.find(({ plug }) => plug.wiring?.role === "incoming");
    if (incoming) {
      this.networks.try(incoming.networkId);
      await this.rests.attempt([incoming.networkId], () => this.tables.derive(incoming, localIp));
      return true;
    }
    const subjectOf = ({ portId, networkId }: TableRequest): Uuid =>
      this.rests.hasFailed(portId) ? portId : networkId;
    const batch = this.rests.pick(requests, subjectOf, BATCH);
    if (batch.length === 0) return false;
    const askers = batch.map(({ plug }) => plug);
    const networkIds = batch.map(({ networkId }) => networkId);
    for (const id of networkIds) this.networks.try(id);
    const ask = (): Promise<void> => this.tables.ask(batch, () => this.reportUp(askers, true));
    await this.rests.attempt(
      networkIds,
      ask,
      batch.map(({ portId }) => portId),
    );
    return true;
  }

  /** Returns the ports whose report the server accepted. Those `nextInLine` share the pull and the write before it. */
  private async reportUp(
    batch: readonly Plug[],
    refreshTunnels: boolean,
    nextInLine: readonly Plug[] = [],
  ): Promise<Set<Uuid>> {
    for (const plug of batch) this.ups.try(plug);
    await this.verify(batch, nextInLine);
    const isVerified = (plug: Plug): boolean => !isUnreported(plug) || this.verified.has(plug);
    const plugs = batch.filter(isVerified);
    const lowered = await this.lowerLeftovers(plugs);
    this.passDown([...plugs, ...nextInLine.filter(isVerified)]);
    // Those are left to the next step, which finds them DOWN and their notes gone.
    const reports = this.reportsOf(plugs.filter((plug) => !lowered.includes(plug)));
    const accepted = new Set<Uuid>();
    const call = (share: readonly Report[]): Promise<void> =>
      this.rests.guard(idsOf(share), async () => {
        for (const id of await this.callUp(share, refreshTunnels)) accepted.add(id);
      });
    await Promise.all(
      shareOut(reports, reports.some((report) => this.isAwaited(report)) ? CALLS_PER_BATCH : 1).map(call),
    );
    return accepted;
  }

  private async callUp(reports: readonly Report[], refreshTunnels: boolean): Promise<Uuid[]> {
    const { link, log } = this.world;
    const update = { up: idsOf(reports), down: [], refreshTunnels };
    const failed = [...(await link.api.updateDevices(update)).failed];
    for (const report of reports) {
      const on = downSourceOf(report);
      if (on === undefined || failed.includes(report.port.id)) continue;
      const again = { up: [report.port.id], down: [], refreshTunnels: false, on };
      failed.push(...(await link.api.updateDevices(again)).failed);
    }
    for (const id of failed) {
      log.warn(`The server failed to take port ${id} as up. It will be reported again`);
      this.rests.add(id);
    }
    const accepted = reports.filter(({ port }) => !failed.includes(port.id));
    for (const { plug, port, note } of accepted) {
      const adopted = plug.inherited && plug.note === undefined;
      if (plug.note !== note) log[adopted ? "debug" : "info"](`${describePlug(plug)} is reported up`);
      if (plug.wiring) plug.note = note;
      this.reportedAt.set(plug, port.revision);
    }
    this.review(plugsOf(accepted));
    return idsOf(accepted);
  }

  /** A new plug may have been wired from a record that is out of date, and then ACTIVE would be a lie. */
  private async verify(plugs: readonly Plug[], nextInLine: readonly Plug[]): Promise<void> {
    for (const { plug, port } of this.reportsOf([...plugs, ...nextInLine])) {
      if (!isUnreported(plug) || this.verifying.has(plug)) continue;
      const pulled = this.world.mirror.refreshPorts([port.id]).then(() => {
        this.verified.add(plug);
        this.wakeLoop();
      });
      this.verifying.set(plug, pulled);
    }
    const pulls = plugs.flatMap((plug) => (this.verified.has(plug) ? [] : (this.verifying.get(plug) ?? [])));
    if (pulls.length > 0) await new Patience(VERIFY_MS).wait(Promise.all(pulls));
  }

  private isBeingVerified(plug: Plug): boolean {
    return this.verifying.has(plug) && !this.verified.has(plug);
  }

  /** Reports down the new plugs whose ports are still ACTIVE, and returns them. Nova waits for a change to ACTIVE. */
  private async lowerLeftovers(plugs: readonly Plug[]): Promise<Plug[]> {
    const { link, mirror, settings } = this.world;
    const leftovers = this.reportsOf(plugs).filter(
      ({ plug, port }) => isUnreported(plug) && statusOn(settings.host, port) === "ACTIVE",
    );
    if (leftovers.length === 0) return [];
    await this.rests.guard(idsOf(leftovers), async () => {
      const { failed } = await link.api.updateDevices({ up: [], down: idsOf(leftovers), refreshTunnels: false });
      for (const id of failed) this.rests.add(id);
      await mirror.refreshPorts(idsOf(leftovers));
      // One DOWN is enough, even if a DHCP agent has turned the port ACTIVE again.
      for (const { plug, port } of leftovers) if (!failed.includes(port.id)) plug.note = undefined;
    });
    return plugsOf(leftovers);
  }

  /**
   * A port that is DOWN owes Nova no other. The switch must know that before the up report goes: if its reply were
   * lost, ACTIVE would pass for a leftover, and the DOWN would cut a running guest off from its tunnel peers.
   */
  private passDown(plugs: readonly Plug[]): void {
    for (const { plug, port } of this.reportsOf(plugs)) {
      const status = statusOn(this.world.settings.host, port) ?? "ACTIVE";
      if (isUnreported(plug) && status !== "ACTIVE") plug.note = undefined;
    }
  }

  private reportsOf(plugs: readonly Plug[]): Report[] {
    return plugs.flatMap((plug) => this.reportOf(plug) ?? []);
  }

  /** Nothing unless the port's flows are in effect, and neither the server nor the switch has said anything since. */
  private reportOf(plug: Plug): Report | undefined {
    const { settings, mirror, ovsdb } = this.world;
    const { wiring, answer, effective } = plug;
    const port = lastGood(answer);
    if (!wiring || !port || !isEffective(plug) || isBeingErased(plug)) return undefined;
    if (answer !== mirror.cloud.ports.get(port.id) || !this.planner.isCurrent(plug, ovsdb.view)) return undefined;
    // Nova takes any report of a migrating port to mean that the guest may run on the target, and send its RARP.
    if (wiring.role === "bound" && !isBoundToStay(settings.host, port)) return undefined;
    if (wiring.role === "incoming" && !effective?.reachable) return undefined;
    return { plug, port, wiring, note: upNote(plug.vif, wiring, settings) };
  }

  private isDue(report: Report): boolean {
    const { plug, port, note } = report;
    const status = statusOn(downSourceOf(report) ?? this.world.settings.host, port) ?? "ACTIVE";
    return plug.note !== note || (status !== "ACTIVE" && this.reportedAt.get(plug) !== port.revision);
  }

  /** Nobody waits for a port that another agent has wired and reported. */
  private isAwaited({ plug, port }: Report): boolean {
    return plug.note !== undefined || statusOn(this.world.settings.host, port) === "DOWN";
  }
}

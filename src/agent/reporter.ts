// Tells the server which ports are up and down, and asks it for tunnel peers. It runs beside the reconciler, so that a
// slow server never delays the switch. One call at a time keeps each port's reports in order.
import { lastGood } from "../model/cloud.js";
import { isTunnel, tunnelKey, type TunnelSegment } from "../model/host.js";
import type { Port } from "../model/objects.js";
import type { Uuid } from "../model/values.js";
import { activeBinding, isDistributed, isSwitched, statusOn } from "../model/wiring.js";
import type { Departures } from "./departures.js";
import { reviewTable } from "./fdb-review.js";
import { isUnreported, upNote } from "./notes.js";
import type { Peers } from "./peers.js";
import { describePlug, type Planner } from "./planner.js";
import { isEffective, type Plug } from "./readiness.js";
import type { World } from "./world.js";

/** The server takes about 150 ms for each port, and a port that is plugged meanwhile waits for the batch. */
const BATCH = 10;
const RETRY_MS = 5000;
const TABLE_TRIES = 3;

interface Report {
  readonly plug: Plug;
  readonly port: Port;
  readonly note: string;
}

interface Question extends Report {
  readonly segment: TunnelSegment;
}

export class Reporter {
  /** The port's revision at its last up report. A port that stays DOWN, as for DHCP, is not reported in a loop. */
  private readonly reportedAt = new WeakMap<Plug, number>();
  private readonly verified = new WeakSet<Plug>();
  /** Ports, networks and tunnel types whose last call failed, until they may be tried again. */
  private readonly resting = new Set<string>();
  private readonly tableTries = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly planner: Planner,
    private readonly peers: Peers,
    private readonly departures: Departures,
    private readonly wake: (afterMs?: number) => void,
  ) {}

  /** Brings each plug's `reportDue` up to date. */
  review(): void {
    for (const plug of this.planner.plugs) {
      const report = this.reportOf(plug);
      plug.reportDue = report === undefined || this.isDue(report);
    }
  }

  /** The server is back, so whatever failed may be tried at once. */
  resume(): void {
    this.resting.clear();
  }

  /** Whether a network lacks a table that can be asked for. */
  get awaitsTables(): boolean {
    return this.planner.plugs.some(
      (plug) => this.tableNeededBy(plug) !== undefined && this.reportOf(plug) !== undefined,
    );
  }

  /** Does the most urgent thing. Returns whether there was one. */
  async step(): Promise<boolean> {
    const { link, settings } = this.world;
    const type = this.peers.unregistered.find((name) => !this.resting.has(name));
    if (type && settings.tunnels) {
      const { localIp } = settings.tunnels;
      await this.attempt(
        [type],
        this.peers.register(type, () => link.api.tunnelSync(type, localIp)),
      );
      return true;
    }
    const reports = this.planner.plugs
      .flatMap((plug) => this.reportOf(plug) ?? [])
      .filter(({ port }) => !this.resting.has(port.id));
    const due = reports.filter((report) => this.isDue(report));
    // Somebody is waiting for these. A port that another agent has reported can wait itself.
    const urgent = due.filter(({ plug, port }) => plug.note !== undefined || statusOn(settings.host, port) === "DOWN");
    const askers = this.askers([...urgent, ...due, ...reports]);
    const batch = urgent.length > 0 ? urgent.slice(0, BATCH) : due.slice(0, BATCH / 2);
    if (askers.length > 0)
      await this.attempt(
        askers.map(({ port }) => port.networkId),
        this.askForTables(askers),
      );
    else
      await this.attempt(
        batch.map(({ port }) => port.id),
        this.reportUp(batch, false),
      );
    if ((await this.departures.report(() => this.planner.plugs)) || askers.length + batch.length > 0) return true;
    if (this.departures.owing) this.wake(RETRY_MS);
    return this.departures.search();
  }

  /** What could be said of a port now, if anything. */
  private reportOf(plug: Plug): Report | undefined {
    const { settings, mirror, ovsdb } = this.world;
    const { wiring, answer } = plug;
    const port = lastGood(answer);
    if (!wiring || !port || !isEffective(plug) || answer !== mirror.cloud.ports.get(port.id)) return undefined;
    if (!this.planner.isCurrent(plug, ovsdb.view)) return undefined;
    const binding = activeBinding(port);
    if (wiring.role === "bound" && !isDistributed(port)) {
      // A report from the source of a migration would tell Nova that the target is plugged.
      const leaving = binding?.migratingTo !== undefined && binding.migratingTo !== settings.host;
      if (binding === undefined || !isSwitched(binding) || leaving) return undefined;
    }
    return { plug, port, note: upNote(plug.vif, wiring, settings) };
  }

  private isDue({ plug, port, note }: Report): boolean {
    const status = statusOn(this.world.settings.host, port) ?? "ACTIVE";
    return plug.note !== note || (status !== "ACTIVE" && this.reportedAt.get(plug) !== port.revision);
  }

  /** The server sends no table to the target of a migration. */
  private tableNeededBy({ wiring }: Plug): TunnelSegment | undefined {
    if (wiring === undefined || wiring.role === "incoming" || !isTunnel(wiring.segment)) return undefined;
    return this.peers.needsTable(wiring.segment) ? wiring.segment : undefined;
  }

  /** The only way to ask for a network's table is to report one of its ports up. */
  private askers(reports: readonly Report[]): Question[] {
    const chosen = new Map<string, Question>();
    const bound = reports.filter(({ plug }) => plug.wiring?.role === "bound");
    for (const report of [...bound, ...reports]) {
      const segment = this.tableNeededBy(report.plug);
      if (!segment || this.resting.has(report.port.networkId) || chosen.has(tunnelKey(segment))) continue;
      chosen.set(tunnelKey(segment), { ...report, segment });
    }
    return [...chosen.values()].slice(0, BATCH);
  }

  private async askForTables(askers: readonly Question[]): Promise<void> {
    const questions = askers.map(({ port, segment }) => ({
      port,
      key: tunnelKey(segment),
      finish: this.peers.beginQuestion(segment),
    }));
    const asked = await this.reportUp(askers, true);
    // The server publishes a table before it replies, so the marker comes back behind every table that was sent.
    if (asked.size > 0) await this.world.link.flushFdb();
    for (const {
      port: { id, networkId },
      key,
      finish,
    } of questions) {
      if (!asked.has(id)) continue;
      await finish(async (inUse, received) => {
        const table = await reviewTable(this.world, networkId, inUse, received);
        const tries = (this.tableTries.get(key) ?? 0) + 1;
        this.tableTries.delete(key);
        if (table) return table;
        if (tries === TABLE_TRIES) {
          this.world.log.warn(`The server sends no l2population table for network ${networkId}. Its entries are kept`);
          return inUse;
        }
        this.tableTries.set(key, tries);
        this.rest(networkId);
        return undefined;
      });
    }
  }

  /** Returns the ports whose report the server accepted. */
  private async reportUp(wanted: readonly Report[], refreshTunnels: boolean): Promise<Set<Uuid>> {
    const { link, mirror, log, settings } = this.world;
    // A new port may have been wired from a record that is out of date, and then ACTIVE would be a lie.
    const unverified = wanted.filter(({ plug }) => isUnreported(plug) && !this.verified.has(plug));
    if (unverified.length > 0) await mirror.refreshPorts(unverified.map(({ port }) => port.id));
    for (const { plug } of unverified) this.verified.add(plug);

    // Nova waits for a change to ACTIVE, which a port that was plugged again would not make by itself.
    const stale = this.stillTrue(wanted).filter(
      ({ plug, port }) => isUnreported(plug) && statusOn(settings.host, port) === "ACTIVE",
    );
    const down = stale.map(({ port }) => port.id);
    if (down.length > 0) {
      for (const id of (await link.api.updateDevices({ up: [], down, refreshTunnels: false })).failed) this.rest(id);
      // The port's revision moves, and the next step finds it DOWN.
      await mirror.refreshPorts(down);
      for (const { plug, port } of stale) if (!this.resting.has(port.id)) plug.note = undefined;
    }

    const reports = this.stillTrue(wanted).filter(({ port }) => !down.includes(port.id));
    if (reports.length === 0) return new Set();
    const { failed } = await link.api.updateDevices({
      up: reports.map(({ port }) => port.id),
      down: [],
      refreshTunnels,
    });
    const accepted = reports.filter(({ port }) => !failed.includes(port.id));
    for (const id of failed) {
      log.warn(`The server failed to take port ${id} as up. It will be reported again`);
      this.rest(id);
    }
    for (const { plug, port, note } of accepted) {
      if (plug.note !== note)
        log[plug.inherited && plug.note === undefined ? "debug" : "info"](`${describePlug(plug)} is reported up`);
      if (plug.wiring) plug.note = note;
      this.reportedAt.set(plug, port.revision);
    }
    return new Set(accepted.map(({ port }) => port.id));
  }

  /** Each wait gives a port time to change or to leave. */
  private stillTrue(reports: readonly Report[]): Report[] {
    return reports.flatMap(({ plug }) => this.reportOf(plug) ?? []);
  }

  /** What fails waits its turn, so that it holds up nothing else. */
  private async attempt(subjects: readonly string[], work: Promise<unknown>): Promise<void> {
    try {
      await work;
    } catch (error) {
      for (const subject of subjects) this.rest(subject);
      throw error;
    }
  }

  private rest(id: string): void {
    this.resting.add(id);
    const retry = (): void => {
      this.resting.delete(id);
      this.wake();
    };
    setTimeout(retry, RETRY_MS * (0.5 + Math.random())).unref();
  }
}

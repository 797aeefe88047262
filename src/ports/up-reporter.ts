// Tells the server which ports are up. A port's next report waits until its last one has been answered.
import { statusOn } from "../model/decision.js";
import { type HostSettings, type PortConfig, isTunnel } from "../model/host.js";
import type { Port } from "../model/objects.js";
import { lastGood } from "../model/resources.js";
import type { SwitchView } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { PORTS_PER_PULL, type NeutronApi } from "../neutron/api.js";
import type { ResourceCache } from "../neutron/cache/resource-cache.js";
import type { RetrySchedule } from "../tasks/retry-schedule.js";
import { Backlog, type Overdue } from "../util/backlog.js";
import type { Log } from "../util/log.js";
import { Patience } from "../util/patience.js";
import { describePort, isOnBridge, type LocalPort, type PortTable } from "./port-table.js";
import { downSourceOf, mayBeReported, upRecord } from "./report-record.js";
import { isEffective } from "./state.js";
import { noteFailure } from "./status-queue.js";

/** The server takes about 150 ms for each port, and a port that is plugged meanwhile waits for the batch. */
export const UP_BATCH = 12;
const CALLS_PER_BATCH = 3;
const BACKGROUND_BATCH = 5;
/** How long a batch waits for the pull of one of its ports, before it goes without that port. */
const VERIFY_MS = 2000;

/** What could be reported for a port now. It holds only until the next `await`, which lets the port change. */
interface Report {
  readonly local: LocalPort;
  readonly port: Port;
  readonly config: PortConfig;
}

export interface ReporterInputs {
  readonly settings: HostSettings;
  readonly log: Log;
  readonly ports: PortTable;
  readonly cache: Pick<ResourceCache, "resources" | "refreshPorts">;
  readonly view: () => SwitchView | undefined;
}

const localsOf = (reports: readonly Report[]): LocalPort[] => reports.map(({ local }) => local);
const idsOf = (reports: readonly Report[]): Uuid[] => reports.map(({ port }) => port.id);

/**
 * Shares a batch of up reports out among parallel calls, because the server works through a call's ports one by one.
 * A single call leaves its other workers idle, and its one worker whenever that waits for the database.
 *
 * A tunnel network's ports stay in one call. l2population tells the other hosts to flood to this one when it counts
 * one or two ACTIVE ports here, and ports that turn ACTIVE together could all be counted as the third.
 */
export function shareOut<T extends { readonly config: PortConfig }>(reports: readonly T[], calls: number): T[][] {
  const inseparable = new Map<string, T[]>();
  for (const report of reports) {
    const { segment, networkId, portId } = report.config;
    const key = isTunnel(segment) ? networkId : portId;
    inseparable.set(key, [...(inseparable.get(key) ?? []), report]);
  }
  const shares = Array.from({ length: calls }, (): T[] => []);
  for (const some of [...inseparable.values()].sort((a, b) => b.length - a.length)) {
    shares.reduce((least, share) => (share.length < least.length ? share : least)).push(...some);
  }
  return shares.filter((share) => share.length > 0);
}

export class UpReporter {
  private readonly verifying = new WeakMap<LocalPort, Promise<void>>();
  /** These ports have been pulled since they were plugged. */
  private readonly verified = new WeakSet<LocalPort>();
  /** These have been pulled since they were first refused. */
  private readonly rechecked = new WeakSet<LocalPort>();
  private readonly backlog = new Backlog<LocalPort>(({ state }) => `reporting port ${state.vif.portId ?? ""} up`);

  constructor(
    private readonly inputs: ReporterInputs,
    readonly retries: RetrySchedule,
    private readonly wake: () => void,
  ) {
    inputs.ports.on("membership", () => this.backlog.size > 0 && this.backlog.keepOnly(new Set(inputs.ports.all)));
  }

  get oldestDue(): Overdue | undefined {
    return this.backlog.oldest();
  }

  /** Notes which of these ports have a report due, so that one that is overdue shows. */
  track(ports: readonly LocalPort[]): void {
    for (const local of ports) {
      if (local.state.report === "up") this.backlog.done(local);
      else if (this.canReport(local)) this.backlog.add(local);
      else this.backlog.drop(local);
    }
  }

  canReport(local: LocalPort): boolean {
    return this.reportOf(local) !== undefined;
  }

  /** Pulls each newly refused port again. The cached copy may predate this plug-in, and no update may ever come. */
  recheckRefused(): void {
    const refused = this.inputs.ports.all.filter(
      (local) => local.state.blocker?.kind === "refused" && !local.state.adopted && !this.rechecked.has(local),
    );
    for (const local of refused) this.rechecked.add(local);
    const ids = refused.flatMap(({ state: { vif, answer } }) =>
      vif.interface.ofport === undefined ? [] : (lastGood(answer)?.id ?? []),
    );
    if (ids.length > 0) void this.inputs.cache.refreshPorts(ids);
  }

  /** Those of the ports that could be reported now. The ones whose reports are due anyway come first. */
  candidates(ports: readonly LocalPort[]): LocalPort[] {
    const free = this.reportsOf(ports).filter(
      ({ local, port }) => !this.retries.has(port.id) && !this.isBeingVerified(local),
    );
    const sound = free.filter(({ port }) => !this.retries.hasFailed(port.id));
    const due = sound.filter(({ local }) => local.state.report !== "up");
    return localsOf([...due.filter((report) => this.isAwaited(report)), ...due, ...sound, ...free]);
  }

  /** Reports one batch. Returns whether there was one. */
  async step(api: NeutronApi): Promise<boolean> {
    const waiting = this.inputs.ports.all.filter(({ state }) => state.report !== "up");
    const line = this.firstDue(waiting, PORTS_PER_PULL, (report) => this.isAwaited(report));
    const batch = line.length > 0 ? line.slice(0, UP_BATCH) : this.firstDue(waiting, BACKGROUND_BATCH, () => true);
    if (batch.length === 0) return false;
    await this.retries.attempt(idsOf(batch), () =>
      this.report(api, localsOf(batch), false, localsOf(line.slice(UP_BATCH))),
    );
    return true;
  }

  /** Returns the ports whose reports the server has accepted. Those `nextInLine` share the pull and the write before it. */
  async report(
    api: NeutronApi,
    batch: readonly LocalPort[],
    refreshTunnels: boolean,
    nextInLine: readonly LocalPort[] = [],
  ): Promise<Set<Uuid>> {
    for (const local of batch) this.backlog.try(local);
    await this.verify(batch, nextInLine);
    const isVerified = (local: LocalPort): boolean => !local.state.owesDown || this.verified.has(local);
    const ports = batch.filter(isVerified);
    const lowered = await this.reportLeftoversDown(api, ports);
    this.noteDown([...ports, ...nextInLine.filter(isVerified)]);
    // The lowered ports are left to the next step, which finds them DOWN and their records gone.
    const reports = this.reportsOf(ports.filter((local) => !lowered.includes(local)));
    const accepted = new Set<Uuid>();
    const call = (share: readonly Report[]): Promise<void> =>
      this.retries.guard(idsOf(share), async () => {
        for (const id of await this.callUp(api, share, refreshTunnels)) accepted.add(id);
      });
    await Promise.all(shareOut(reports, reports.some((it) => this.isAwaited(it)) ? CALLS_PER_BATCH : 1).map(call));
    return accepted;
  }

  /** Looks no further than it must, since thousands of ports may be waiting. */
  private firstDue(ports: readonly LocalPort[], most: number, qualifies: (report: Report) => boolean): Report[] {
    return this.retries.pick(this.dueAmong(ports, qualifies), ({ port }) => port.id, most);
  }

  private *dueAmong(ports: readonly LocalPort[], qualifies: (report: Report) => boolean): Generator<Report> {
    for (const local of ports) {
      const report = this.reportOf(local);
      if (report && !this.isBeingVerified(local) && qualifies(report)) yield report;
    }
  }

  private async callUp(api: NeutronApi, reports: readonly Report[], refreshTunnels: boolean): Promise<Uuid[]> {
    const { log, ports, settings } = this.inputs;
    const failed = [...(await api.updateDevices({ up: idsOf(reports), down: [], refreshTunnels })).failed];
    for (const { port, config } of reports) {
      const on = downSourceOf(port, config);
      if (on === undefined || failed.includes(port.id)) continue;
      failed.push(...(await api.updateDevices({ up: [port.id], down: [], refreshTunnels: false, on })).failed);
    }
    for (const id of failed) noteFailure(log, this.retries, id, "up");
    const accepted = reports.filter(({ port }) => !failed.includes(port.id));
    for (const { local, port, config } of accepted) {
      const { vif, adopted, owesDown, reported } = local.state;
      const record = upRecord(vif, config, settings);
      const level = adopted && !owesDown && !reported ? "debug" : "info";
      const event = { event: "port-reported", port: port.id, status: "up" } as const;
      if (reported?.record !== record) log[level](`${describePort(local.state)} is reported up`, event);
      ports.send(local, { kind: "reported-up", report: { record, revision: port.revision } });
    }
    this.track(localsOf(accepted));
    return idsOf(accepted);
  }

  /** Pulls the new ports again. One may have been wired from a cached copy that is out of date. */
  private async verify(batch: readonly LocalPort[], nextInLine: readonly LocalPort[]): Promise<void> {
    for (const { local, port } of this.reportsOf([...batch, ...nextInLine])) {
      if (!local.state.owesDown || this.verifying.has(local)) continue;
      const pulled = this.inputs.cache.refreshPorts([port.id]).then(() => {
        this.verified.add(local);
        this.wake();
      });
      this.verifying.set(local, pulled);
    }
    const pulls = batch.flatMap((local) => (this.verified.has(local) ? [] : (this.verifying.get(local) ?? [])));
    if (pulls.length > 0) await new Patience(VERIFY_MS).wait(Promise.all(pulls));
  }

  private isBeingVerified(local: LocalPort): boolean {
    return this.verifying.has(local) && !this.verified.has(local);
  }

  /** Reports down the new ports that are still ACTIVE from an earlier plug-in, and returns them. */
  private async reportLeftoversDown(api: NeutronApi, batch: readonly LocalPort[]): Promise<LocalPort[]> {
    const { cache, ports, settings } = this.inputs;
    const leftovers = this.reportsOf(batch).filter(
      ({ local, port }) => local.state.owesDown && statusOn(settings.host, port) === "ACTIVE",
    );
    if (leftovers.length === 0) return [];
    await this.retries.guard(idsOf(leftovers), async () => {
      const { failed } = await api.updateDevices({ up: [], down: idsOf(leftovers), refreshTunnels: false });
      for (const id of failed) this.retries.add(id);
      await cache.refreshPorts(idsOf(leftovers));
      // One DOWN is enough, even if a DHCP agent has turned the port ACTIVE again.
      for (const { local, port } of leftovers) if (!failed.includes(port.id)) ports.send(local, { kind: "seen-down" });
    });
    return localsOf(leftovers);
  }

  /**
   * A port that is DOWN already needs no report of that. The switch must store this fact before the up report goes.
   * If that report's reply were lost, ACTIVE would pass for a leftover, and a DOWN would cut a running guest off.
   */
  private noteDown(batch: readonly LocalPort[]): void {
    for (const { local, port } of this.reportsOf(batch)) {
      const status = statusOn(this.inputs.settings.host, port) ?? "ACTIVE";
      if (local.state.owesDown && status !== "ACTIVE") this.inputs.ports.send(local, { kind: "seen-down" });
    }
  }

  private reportsOf(ports: readonly LocalPort[]): Report[] {
    return ports.flatMap((local) => this.reportOf(local) ?? []);
  }

  /** Nothing unless the port's flows are in effect, and neither the server nor the switch has changed it since. */
  private reportOf(local: LocalPort): Report | undefined {
    const { settings, cache, ports, view } = this.inputs;
    const { state } = local;
    const [{ config, answer }, port] = [state, lastGood(state.answer)];
    if (!config || !port || !isEffective(state) || state.report === "clearing-record") return undefined;
    if (answer !== cache.resources.ports.get(port.id) || !ports.has(local)) return undefined;
    if (!isOnBridge(state, view()?.bridges.get(settings.bridges.integration))) return undefined;
    return mayBeReported(port, config, state.effective, settings) ? { local, port, config } : undefined;
  }

  /** Nobody waits for the report of a port that another agent has wired and reported. */
  private isAwaited({ local: { state }, port }: Report): boolean {
    return state.owesDown || state.reported !== undefined || statusOn(this.inputs.settings.host, port) === "DOWN";
  }
}

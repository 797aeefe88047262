// One pass takes the switch to what the model says. Inputs only change the model, and ask for another pass.
import { findSwitch, type AdoptedState } from "../dataplane/adoption.js";
import type { Dataplane } from "../dataplane/dataplane.js";
import { openHostTraffic } from "../dataplane/host-traffic.js";
import { LearnedMacs } from "../dataplane/learned-macs.js";
import type { Machine } from "../dataplane/machine.js";
import { PortWriter } from "../dataplane/port-writer.js";
import { TransactionConflict } from "../dataplane/row-writer.js";
import type { SwitchContext } from "../dataplane/switch.js";
import type { Host } from "../model/host.js";
import type { Meter } from "../model/meter.js";
import type { Resources } from "../model/resources.js";
import type { BridgeRow } from "../model/switch.js";
import type { Server } from "../neutron/link.js";
import { SwitchError } from "../ovs/openflow/errors.js";
import { compileHost } from "../pipeline/compile.js";
import { writesByRow, type Contribution } from "../pipeline/contribution.js";
import { isNeededBy, portOwner, type Owner } from "../pipeline/flow-set.js";
import { innerOfport, patchFor } from "../pipeline/patches.js";
import { isTagged } from "../ports/rows.js";
import { Decisions } from "../ports/decisions.js";
import type { DownReporter } from "../ports/down-reporter.js";
import { LocalNetworks } from "../ports/local-networks.js";
import type { LocalPort, PortTable } from "../ports/port-table.js";
import type { PortState } from "../ports/state.js";
import type { Storage } from "../saved-state/file.js";
import type { StateKeeper } from "../saved-state/keeper.js";
import type { Overdue } from "../util/backlog.js";
import { nextTurn, nextTurnAfter } from "../util/turns.js";
import { meterScopeOf, type Feature, type Manager } from "./feature.js";
import { HeadStart } from "./head-start.js";
import { holdForAnswers, holdForCutOffs, type Hold } from "./hold.js";
import { findConfigErrors, findLosses, findRefusal, refuseOldSwitch } from "./preflight.js";

const LATE_RECHECK_MS = 1000;
const CONFLICT_MS = 5;
const WHOSE = { holdfast: "holdfast's flows", other: "another agent's flows", none: "no flows" };

/** What an agent runs on, apart from the server. `plan` and the simulation bring their own switch. */
export interface ThisHost extends SwitchContext {
  readonly machine: Machine;
  /** All of them, whether or not they are enabled. */
  readonly features: readonly Feature[];
  /** Absent in a dry run. */
  readonly stateFile?: Storage;
}

export type Environment = ThisHost & { readonly server: Server };

export interface ReconcilerParts {
  readonly dataplane: Dataplane;
  readonly ports: PortTable;
  readonly resources: Resources;
  readonly downReporter: DownReporter;
  readonly managers: readonly Manager[];
  readonly savedState: StateKeeper;
  readonly wake: (afterMs?: number) => void;
}

function metersOf(wanted: readonly Contribution[]): Map<number, Meter> {
  return new Map(wanted.flatMap(({ meters = [] }) => [...meters]));
}

export class Reconciler {
  readonly decisions: Decisions;
  /** Whether the server has answered the probe in this run. */
  probed = false;
  hold: Hold | undefined = { reason: "reading the switch", syncing: true };
  adopted: AdoptedState | undefined;
  private isRecentSwitch = false;
  private failures: readonly (readonly [string, string])[] = [];
  /** Since when every pass has lost a race for the switch's rows. */
  private conflictsSince: number | undefined;
  private readonly networks: LocalNetworks;
  private readonly portRows: PortWriter;
  private readonly learnedMacs: LearnedMacs;
  private readonly headStart: HeadStart;

  constructor(
    private readonly environment: Environment,
    private readonly parts: ReconcilerParts,
  ) {
    const { settings, log, sw } = environment;
    const { dataplane, ports, managers } = parts;
    this.decisions = new Decisions(settings, ports, managers);
    this.networks = new LocalNetworks(ports, log);
    this.portRows = new PortWriter(dataplane.rows, ports);
    this.learnedMacs = new LearnedMacs(sw.vswitchd, dataplane.integration);
    this.headStart = new HeadStart(environment, parts, this.portRows);
  }

  /** The owners whose flows or rows the switch does not take, and why. */
  get quarantined(): Map<string, string> {
    const { desired, rows } = this.parts.dataplane;
    return new Map([...desired.quarantined, ...rows.quarantined, ...this.failures]);
  }

  get oldestDue(): Overdue | undefined {
    const since = this.conflictsSince;
    return since === undefined ? undefined : { what: "writing OVSDB rows that another program keeps changing", since };
  }

  async pass(): Promise<void> {
    const { sw, server } = this.environment;
    const { dataplane, ports, resources, savedState, wake } = this.parts;
    // Reading a big reply and a pass over its ports would together keep the keep-alives waiting.
    await nextTurn();
    if (!sw.ovsdb.state.connected) return;
    try {
      // The switch may not be running at first.
      if (!dataplane.started) this.isRecentSwitch ||= await refuseOldSwitch(sw.vswitchd);
      server.connect();
      ports.follow(this.integrationRow);
      this.adopted ??= await this.adopt();
      if (savedState.needsAdoption) this.adopted = await this.adoptRestored();
      if (await this.hasLostAdoptedFlows(this.adopted)) this.adopted = { ...this.adopted, pipeline: "none" };
      if (this.probed) this.decisions.update(dataplane.rows.view, resources);
      if (!dataplane.started) this.hold = this.findHold(this.adopted);
      // Whatever makes another port dirty during this pass also asks for another pass.
      const { dirty } = ports;
      await this.portRows.withdrawMarks(dirty);
      await nextTurnAfter(dirty);
      if (!this.hold) await this.write(this.adopted, dirty);
      else if (this.probed && this.adopted.pipeline === "holdfast" && !savedState.inUse)
        await this.headStart.step(this.decisions.resources, this.hold.syncing);
      if (this.hold && server.state.reason !== undefined) await savedState.restore();
      if (this.hold) await openHostTraffic(this.environment, dataplane, server.state.reason !== undefined);
      this.conflictsSince = undefined;
    } catch (error) {
      if (!(error instanceof TransactionConflict)) throw error;
      this.conflictsSince ??= performance.now();
      wake(CONFLICT_MS);
    }
  }

  /** The ports behind this bridge are no longer ready. */
  loseBridge(bridge: string): void {
    const { settings } = this.environment;
    for (const port of this.parts.ports.all) {
      const { config } = port.state;
      const isBehind =
        bridge === settings.bridges.integration || (config && patchFor(config.segment, settings)?.bridge === bridge);
      if (isBehind) this.parts.ports.send(port, { kind: "flows-lost" });
    }
  }

  private get integrationRow(): BridgeRow | undefined {
    return this.parts.dataplane.rows.view.bridges.get(this.environment.settings.bridges.integration);
  }

  /** The order of these steps is what keeps packets from being lost or let through. */
  private async write(adopted: AdoptedState, dirty: readonly LocalPort[]): Promise<void> {
    const { settings, machine } = this.environment;
    const { dataplane, ports, managers, downReporter } = this.parts;
    const { rows, setup, meters, desired, integration } = dataplane;
    const { resources } = this.decisions;
    const swapped = [...dataplane.bridges.values()].every((bridge) => bridge.swapped);
    const networks = this.networks.update(this.integrationRow, swapped ? new Set() : adopted.localVlans);
    for (const manager of managers) manager.onNetworks?.(networks, resources);

    await setup.addManager(machine);
    await setup.claimBridges();
    await this.portRows.seal(dirty, (port) => this.isToBeWired(port));
    await nextTurnAfter(dirty);

    const scope = meterScopeOf(this.environment.features, settings);
    // A bridge hangs up when it is claimed, and asks for a pass when it is back.
    if (scope === "listeners" && !integration.watch.connected) return;
    const takenMeters =
      scope === "none" ? [] : await meters.read(integration.inStep && desired.quarantined.size === 0, scope);
    const compile = (): [Host, Contribution[]] => {
      const host = { settings, view: rows.view, resources, networks };
      return [host, managers.flatMap((manager) => manager.compile?.(host, takenMeters) ?? [])];
    };
    let [host, wanted] = compile();
    await rows.write(
      "early rows",
      wanted.flatMap(({ earlyRows = [] }) => earlyRows),
      { wait: true },
    );
    // New rows have brought new ofports. Neutron ports that have arrived meanwhile are left to the next pass.
    if (rows.view !== host.view) [host, wanted] = compile();
    this.failures = wanted.flatMap(({ failures = [] }) => [...failures]);
    // The switch may have refused a flow only because its meter was missing.
    if (await meters.put(metersOf(wanted))) desired.retry();
    if (!integration.watch.connected) return;

    const perPort = managers.flatMap(({ compilePort }) => compilePort ?? []);
    await dataplane.compile(compileHost(host, perPort).concat(...wanted.map(({ flows = [] }) => flows)));
    this.learnedMacs.forgetArrivals(dirty);
    await dataplane.cleanVlans(this.networks.newVlans);
    if (!(await this.installFlows(host, adopted, wanted))) return;
    await setup.secureBridges();
    await Promise.all(Array.from(dataplane.bridges.values(), (bridge) => bridge.confirmEntry()));
    for (const manager of managers) manager.afterFlows?.();

    const inPlace = dirty.filter(({ state }) => this.hasFlows(state, host));
    const checksum = writesByRow(host.view, [downReporter.checksumChange(this.integrationRow) ?? []].flat());
    const tagged = await this.portRows.tag(dirty, inPlace, { patches: setup.joinPatches(), checksum });
    await dataplane.writeLateRows(wanted.flatMap(({ lateRows = [] }) => lateRows));
    await meters.removeUnused();
    await nextTurnAfter(dirty);

    const unreachable = new Set(wanted.flatMap((each) => each.unreachable ?? []));
    const unready = new Set(wanted.flatMap((each) => each.unready ?? []));
    for (const port of tagged) {
      const { config, mapping } = port.state;
      if (!config || !mapping || !this.hasFlows(port.state, host) || unready.has(config.portId)) continue;
      const { localVlan } = mapping;
      ports.send(port, { kind: "committed", installed: { config, localVlan, reachable: !unreachable.has(localVlan) } });
    }
    await this.portRows.mark(dirty);
    dataplane.releaseVlans(this.networks.vlans, host);
    await nextTurnAfter(dirty);
  }

  /** Tries again without each owner whose flow the switch refuses. Returns false if the first write is held. */
  private async installFlows(host: Host, adopted: AdoptedState, wanted: readonly Contribution[]): Promise<boolean> {
    const { dataplane, ports, savedState, wake } = this.parts;
    const lacksUplink = (port: PortState): boolean =>
      this.quarantinedFor(port).some(({ neededBy: by }) => typeof by === "object" && "isUplink" in by && by.isUplink);
    for (;;) {
      for (const port of ports.all) this.checkFlows(port);
      if (!dataplane.started && (this.hold = holdForCutOffs(ports.states, host.settings, adopted, lacksUplink)))
        return false;
      // The swap takes its predecessor's flows from a blocked port, so its mark must go.
      for (const port of ports.all)
        if (port.state.flowBlocker && !port.state.committed) ports.send(port, { kind: "flows-lost" });
      if (adopted.pipeline === "other")
        await this.learnedMacs.adopt(
          host,
          wanted.flatMap(({ inheritance }) => inheritance ?? []),
        );
      await savedState.save(host, metersOf(wanted), this.environment.server.state.kind === "ready");
      if (await dataplane.install()) return true;
      wake();
    }
  }

  private checkFlows(port: LocalPort): void {
    const [owner] = this.quarantinedFor(port.state);
    const reason =
      owner && `${owner.name} is quarantined: ${this.parts.dataplane.desired.quarantined.get(owner.name) ?? ""}`;
    if (reason ?? port.state.flowBlocker)
      this.parts.ports.send(port, {
        kind: "flows-checked",
        blocker: reason ? { kind: "quarantined", reason } : undefined,
      });
  }

  private quarantinedFor({ config, mapping }: PortState): Owner[] {
    const { desired } = this.parts.dataplane;
    if (desired.quarantined.size === 0 || !config || !mapping) return [];
    const owners = [...desired.quarantined.keys()].flatMap((name) => desired.ownerNamed(name) ?? []);
    return owners.filter((owner) => isNeededBy(owner, config, mapping.localVlan));
  }

  /** A new port whose flows are quarantined stays unwired. One that was wired runs on with the flows that are left. */
  private isToBeWired(port: PortState): boolean {
    const { mapping, config, committed, adopted, vif } = port;
    if (!mapping || !config) return false;
    const lacking = !this.parts.dataplane.started || committed ? [] : this.quarantinedFor(port).map(({ name }) => name);
    return (
      lacking.length === 0 ||
      (adopted && isTagged(vif.row, mapping.localVlan) && !lacking.includes(portOwner(config).name))
    );
  }

  /** Whether the switch has confirmed that packets meet the port's flows, on br-int and on the way out of the host. */
  private hasFlows({ mapping, flowBlocker }: PortState, { settings, view }: Host): boolean {
    const { integration, bridges } = this.parts.dataplane;
    if (!mapping || flowBlocker || !integration.inForce) return false;
    const patch = patchFor(mapping.segment, settings);
    return !patch || (bridges.get(patch.bridge)?.inForce === true && innerOfport(patch, view, settings) !== undefined);
  }

  /** Comes before the link to the server listens, since its messages change what is read here. */
  private async adopt(): Promise<AdoptedState> {
    const { settings, machine, log, sw, server, features } = this.environment;
    const { dataplane, ports, managers, downReporter, savedState } = this.parts;
    const reading = findSwitch(settings, sw.ofctl, dataplane.rows.view).then(
      async (found) => [found, await findLosses(features, settings, found, machine)] as const,
    );
    const [found, losses] = await reading.catch(async (error: unknown) => {
      if (error instanceof SwitchError) this.loseBridge(settings.bridges.integration);
      await this.portRows.withdrawMarks(ports.all);
      throw error;
    });
    const refusal = findRefusal(settings, machine, found, losses);
    if (refusal) throw refusal;
    const { pipeline, localVlans, flowCounts, view } = found;
    for (const { option, message, fix } of losses)
      log.warn(`${option}: ${message}. ${fix}.`, { event: "switched-off", option });
    for (const port of ports.all) ports.send(port, { kind: "adopted", pipeline });
    if (pipeline === "holdfast") downReporter.adopt(view.bridges.get(settings.bridges.integration));
    for (const [name, bridge] of dataplane.bridges) bridge.staleFlows = flowCounts.get(name) ?? 0;
    log.info(`Found ${ports.all.length} Neutron ports and ${WHOSE[pipeline]} on ${settings.bridges.integration}`);
    await savedState.adopt(found);
    for (const manager of managers) manager.adopt?.(found);
    server.start();
    return { pipeline, localVlans };
  }

  /** Restored flows carry traffic, so the first write must adopt them like those that a start finds. */
  private async adoptRestored(): Promise<AdoptedState> {
    const { settings, sw } = this.environment;
    const { dataplane, managers, savedState } = this.parts;
    const found = await findSwitch(settings, sw.ofctl, dataplane.rows.view);
    savedState.needsAdoption = false;
    for (const [name, bridge] of dataplane.bridges) bridge.staleFlows = found.flowCounts.get(name) ?? 0;
    for (const manager of managers) {
      manager.adopt?.(found);
      manager.invalidate?.();
    }
    return { pipeline: found.pipeline, localVlans: found.localVlans };
  }

  /** A hold protects the predecessor's flows. Once the switch has lost them, it would only keep every guest cut off. */
  private async hasLostAdoptedFlows({ pipeline }: AdoptedState): Promise<boolean> {
    const { watch } = this.parts.dataplane.integration;
    return this.hold?.syncing === false && pipeline !== "none" && watch.connected && (await watch.count()) === 0;
  }

  private findHold(adopted: AdoptedState): Hold | undefined {
    const { settings, machine } = this.environment;
    const { dataplane, ports, managers, wake } = this.parts;
    const late = findConfigErrors(settings, dataplane.rows.view, machine).find(({ mayBeLate }) => mayBeLate);
    if (late) {
      wake(LATE_RECHECK_MS);
      return { reason: `${late.option}: ${late.message}`, syncing: false };
    }
    if (!this.probed) return { reason: "probing the server", syncing: true };
    const [reason] = managers.flatMap((manager) => manager.waitingFor?.() ?? []);
    const forFeature = reason === undefined ? undefined : { reason, syncing: true };
    return holdForAnswers(ports.states) ?? forFeature ?? holdForCutOffs(ports.states, settings, adopted);
  }
}

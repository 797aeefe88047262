// Guests that Nova plugs through a Linux bridge, for the iptables_hybrid driver. The firewall filters them at their qvo
// ports like any other guest. This feature carries their connections over, and takes iptables out of their way.
import type { Context, Feature, Loss, Manager } from "../../agent/feature.js";
import type { Tracer } from "../../agent/tracer.js";
import type { Settings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import type { Machine } from "../../dataplane/machine.js";
import { hasDevice, hasSecurityGroups, isFiltered, type Host, type PortConfig } from "../../model/host.js";
import type { Uuid } from "../../model/values.js";
import { liveTag, type Vif } from "../../model/vif.js";
import { writesByRow, type Contribution } from "../../pipeline/contribution.js";
import { Int } from "../../pipeline/tables.js";
import { orFailure } from "../../util/errors.js";
import { ProgramError } from "../../util/program.js";
import { readRulesets } from "./iptables.js";
import { Keeper } from "./keeper.js";
import { hybridNeeds } from "./needs.js";
import { Overlap } from "./overlap.js";
import { deviceName, hybridPortsIn } from "./ports.js";
import { hasOldChains, zonesIn, type Tracking } from "./rules.js";
import { hybridTracer } from "./trace.js";
import { freeZone, storedZone, zoneChange, zoneFlowSets } from "./zones.js";

const isHybrid = ({ firewall }: Settings): boolean => firewall.driver === "iptables_hybrid";

class Hybrid implements Manager {
  readonly tracer: Tracer;
  private readonly keeper: Keeper;
  private readonly overlap: Overlap;
  /** What iptables should have, once the switch has the flows of the last `compile`. */
  private next: Tracking | undefined;
  private found: Pick<FoundSwitch, "pipeline" | "view"> | undefined;
  private zones: ReadonlyMap<Uuid, number> | undefined;
  /** Whether iptables concerns this host. One that has never had a qvo port does not even read it. */
  private concerned: boolean;

  constructor(private readonly context: Context) {
    this.concerned = isHybrid(context.settings);
    this.keeper = new Keeper(context, isHybrid(context.settings));
    this.overlap = new Overlap(context);
    this.tracer = hybridTracer(context.machine, (portId) => this.isUnready(portId));
  }

  adopt({ pipeline, view }: FoundSwitch): void {
    this.found = { pipeline, view };
    this.concerned ||= hybridPortsIn(view).size > 0;
    if (this.concerned) this.keeper.read();
  }

  waitingFor(): string | undefined {
    if (!this.concerned || this.keeper.read()) return undefined;
    return this.keeper.failure ?? "reading the guests' conntrack zones from iptables";
  }

  compileAhead({ view }: Host): [] | undefined {
    return this.concerned || hybridPortsIn(view).size > 0 ? undefined : [];
  }

  compile({ view, networks, settings }: Host): Contribution {
    const { keeper } = this;
    const plugged = hybridPortsIn(view);
    this.concerned ||= plugged.size > 0;
    if (!this.concerned) return {};
    keeper.read();
    const ports = networks.flatMap((network) => network.ports).filter(hasDevice);
    if (!this.zones) this.begin(plugged, ports);
    const zones = (this.zones = this.assignZones(plugged));
    const stateless = new Set(ports.flatMap(({ portId, protection }) => (protection === "stateless" ? portId : [])));
    const changes = [...plugged].flatMap(([portId, vif]) => zoneChange(vif, zones.get(portId)) ?? []);
    // Under the openvswitch driver the raw table goes, so the switch must have stored the zones by then.
    const mayChange = !this.overlap.lasts && (isHybrid(this.context.settings) || changes.length === 0);
    const tracking = Array.from(
      plugged.keys(),
      (id) => [id, stateless.has(id) ? null : (zones.get(id) ?? null)] as const,
    );
    this.next = mayChange ? new Map(tracking) : undefined;
    return {
      earlyRows: writesByRow(view, changes),
      flows: zoneFlowSets(settings.bridges.integration, ports, zones).concat(this.overlap.flowSets(ports)),
      unready: [...plugged.keys()].filter((portId) => this.isUnready(portId)),
      failures: new Map(keeper.failure === undefined ? [] : [["iptables", keeper.failure]]),
    };
  }

  afterFlows(): void {
    if (this.next) this.keeper.want(this.next);
    else if (this.overlap.lasts) this.overlap.wake();
  }

  invalidate(): void {
    this.keeper.invalidate();
  }

  syncing(): string | undefined {
    return this.keeper.due || this.overlap.lasts ? "updating iptables" : undefined;
  }

  notes(): string[] {
    return [...this.keeper.notes];
  }

  private begin(plugged: ReadonlyMap<Uuid, Vif>, ports: readonly PortConfig[]): void {
    this.overlap.begin(plugged.keys(), this.keeper.rulesets ?? []);
    if (!isHybrid(this.context.settings)) return;
    for (const { portId } of ports.filter((port) => isFiltered(port) && !plugged.has(port.portId)))
      this.context.log.warn(
        `Port ${portId} has no Linux bridge. holdfast applies its security groups, but the Python agent's hybrid driver does not`,
      );
  }

  private isUnready(portId: Uuid): boolean {
    return !this.keeper.unavailable && !this.keeper.written?.has(portId);
  }

  private assignZones(plugged: ReadonlyMap<Uuid, Vif>): Map<Uuid, number> {
    const known = this.zones ?? this.adoptZones();
    const [zones, taken] = [new Map<Uuid, number>(), new Set(known.values())];
    for (const portId of plugged.keys()) {
      const zone = known.get(portId) ?? (isHybrid(this.context.settings) ? freeZone(portId, taken) : undefined);
      if (zone === undefined) continue;
      zones.set(portId, zone);
      taken.add(zone);
    }
    return zones;
  }

  /** The zones that hold the connections now. Another agent has left our keys to go out of date. */
  private adoptZones(): Map<Uuid, number> {
    const { pipeline, view } = this.found as FoundSwitch;
    const inIptables = new Map(this.keeper.rulesets?.toReversed().flatMap(({ tables }) => zonesIn(tables)));
    const byZone = new Map<number | undefined, Uuid>();
    for (const [portId, vif] of hybridPortsIn(view)) {
      const [raw, stored] = [inIptables.get(deviceName("qvb", portId)), storedZone(vif)];
      const ours = stored ?? (isHybrid(this.context.settings) ? raw : undefined);
      byZone.set({ holdfast: ours, other: raw, none: raw ?? stored }[pipeline], portId);
    }
    return new Map([...byZone].flatMap(([zone, portId]) => (zone === undefined ? [] : [[portId, zone] as const])));
  }
}

/** Whether the last agent has left the filtering of running guests to iptables. */
async function followsHybrid({ pipeline, view, table }: FoundSwitch): Promise<boolean> {
  const running = [...hybridPortsIn(view).values()].some(({ row }) => liveTag(row) !== undefined);
  return pipeline === "other" && running && (await table(Int.ingressTracked.id)).length === 0;
}

async function examine(settings: Settings, found: FoundSwitch, machine: Machine): Promise<Loss | undefined> {
  if (!hasSecurityGroups(settings) || (!isHybrid(settings) && hybridPortsIn(found.view).size === 0)) return undefined;
  const option = "[securitygroup] firewall_driver";
  // Listing one chain shows the right to do so, and costs a start far less than reading them all.
  const mayRead = (): Promise<[]> => machine.run(["iptables", "--wait", "10", "--list-rules", "OUTPUT"]).then(() => []);
  const rulesets = await orFailure(isHybrid(settings) ? mayRead() : readRulesets(machine));
  if (!(rulesets instanceof Error)) {
    if (!rulesets.some(({ tables }) => hasOldChains(tables))) return undefined;
    const message = "it is openvswitch, so a start removes the iptables_hybrid driver's chains for good";
    return { option, message, fix: "Set it to iptables_hybrid if you may want to go back to that driver" };
  }
  if (!(rulesets instanceof ProgramError) || rulesets.kind === "failed") return undefined;
  if (!isHybrid(settings) && !(await followsHybrid(found))) return undefined;
  const grant = "Give holdfast CAP_NET_ADMIN and CAP_NET_RAW, as the drop-in hybrid.conf does: see docs/hybrid.md";
  return {
    option,
    message: `guests of the iptables_hybrid driver need holdfast to change iptables, and ${rulesets.message}`,
    fix: rulesets.kind === "missing" ? "Install iptables" : grant,
    refused: true,
  };
}

export const hybrid: Feature = {
  enabled: () => true,
  agentState: (settings) => ({ ovs_hybrid_plug: isHybrid(settings) }),
  ...hybridNeeds,
  examine,
  create: (context) =>
    hasSecurityGroups(context.settings) ? new Hybrid(context) : { tracer: hybridTracer(context.machine, () => false) },
};

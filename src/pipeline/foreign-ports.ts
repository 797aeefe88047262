// Other people's ports on br-int: hand-tagged, third-party and LOCAL. They are switched by NORMAL, as under the Python
// agent. Each is let in by its ofport, because a port that the agent has not seen may be an unwired guest.
import type { Host, HostSettings, LocalNetwork } from "../model/host.js";
import { remembered } from "../model/same.js";
import type { BridgeRow, PortRow } from "../model/switch.js";
import { DEAD_VLAN, OFPORT_LOCAL, vifOf } from "../model/vif.js";
import { NORMAL, output, resubmit, set, tag, UNTAG } from "../ovs/openflow/actions.js";
import { flowsFor, NO_VLAN_ID, type Flow } from "../ovs/openflow/flow.js";
import { learnSender } from "./learning.js";
import { flowSet, type FlowSet } from "./flow-set.js";
import { patchesOf } from "./patches.js";
import { Int, Location, Reg } from "./tables.js";

export interface ForeignPort {
  readonly name: string;
  readonly ofports: readonly number[];
  /** The VLAN of its untagged frames. */
  readonly tag?: number;
  /** The VLANs that it carries tagged. */
  readonly trunks: readonly number[] | "all";
  /** Its `vlan_mode`, or the one that its tag implies. */
  readonly mode: string;
}

/** What a removed mapping or tunnel type has left behind. Switching it would join two physical networks. */
function isAbandonedUplink({ name, interfaces: [first] }: PortRow, { bridges }: HostSettings): boolean {
  if (first?.type !== "patch") return false;
  return name === bridges.patchToTunnel || (name.startsWith("int-") && first.options.peer === `phy-${name.slice(4)}`);
}

const foreignPortsOn = remembered((integration: BridgeRow, settings: HostSettings): ForeignPort[] => {
  const uplinks = new Set(patchesOf(settings).map(({ inner }) => inner));
  const found: ForeignPort[] = [];
  for (const row of integration.ports.values()) {
    if (vifOf(row) || row.tag === DEAD_VLAN || uplinks.has(row.name) || isAbandonedUplink(row, settings)) continue;
    const mode = row.vlanMode ?? (row.tag === undefined ? "trunk" : "access");
    const trunks = row.trunks.length > 0 ? row.trunks : "all";
    found.push({
      name: row.name,
      mode,
      ofports: row.interfaces.flatMap(({ ofport }) => ofport ?? []),
      tag: mode === "trunk" ? undefined : row.tag,
      trunks: mode === "access" || mode === "dot1q-tunnel" ? [] : trunks,
    });
  }
  return found;
});

export function foreignPortsOf({ view, settings }: Host): ForeignPort[] {
  const integration = view.bridges.get(settings.bridges.integration);
  return integration ? foreignPortsOn(integration, settings) : [];
}

/** LOCAL is a trunk of every VLAN on every host and is seldom used, so it is found by learning alone. */
export function carries({ ofports, tag, trunks }: ForeignPort, vlan: number): boolean {
  if (tag === vlan) return true;
  return !ofports.includes(OFPORT_LOCAL) && (trunks === "all" || trunks.includes(vlan));
}

/** The frames that go through the guests' filters pass NORMAL by, so it would flood the answers to them. */
function compileAnswers(bridge: string, ofport: number, port: ForeignPort, localVlans: readonly number[]): Flow[] {
  const flow = flowsFor(bridge, "send a port that is not Neutron's its frames");
  return localVlans.map((vlan) => {
    const match = { [Reg.localVlan]: vlan, [Reg.location]: ofport };
    const bare = vlan === port.tag && port.mode !== "native-tagged";
    return flow(Int.switching, 20, match, [bare ? UNTAG : tag(vlan), output(ofport)]);
  });
}

function compileForeignPort(bridge: string, port: ForeignPort, filteredVlans: readonly number[]): Flow[] {
  const flow = flowsFor(bridge, "let in a port that is not Neutron's");
  const [sole, ...bonded] = port.ofports;
  // Only NORMAL can choose a member of a bond, or add the outer tag of a dot1q tunnel.
  const direct = bonded.length === 0 && port.mode !== "dot1q-tunnel" ? sole : undefined;
  const byNormal = direct === undefined ? [set(Reg.location, Location.foreign)] : [];
  const throughFilters = [...learnSender(direct ?? Location.foreign), ...byNormal, resubmit(Int.forward)];
  const flows = port.ofports.flatMap((in_port) => {
    const untagged = (vlan: number): Flow => {
      const next = filteredVlans.includes(vlan) ? throughFilters : [...learnSender(Location.foreign), NORMAL];
      return flow(Int.classify, 70, { in_port, vlan_tci: NO_VLAN_ID }, [set(Reg.localVlan, vlan), ...next]);
    };
    const tagged = (vlan: number): Flow =>
      flow(Int.classify, 60, { in_port, dl_vlan: vlan }, [set(Reg.localVlan, vlan), ...throughFilters]);
    return [
      flow(Int.classify, 50, { in_port }, [NORMAL]),
      ...(port.trunks.length > 0 ? filteredVlans.map(tagged) : []),
      ...(port.tag === undefined ? [] : [untagged(port.tag)]),
    ];
  });
  return direct === undefined ? flows : [...flows, ...compileAnswers(bridge, direct, port, filteredVlans)];
}

/**
 * The openvswitch driver applies a guest's ingress rules to a trunk's frames, and to an access port's on flat networks
 * alone. The hybrid driver applies them to all.
 */
function meetsFilters(
  { tag, trunks }: ForeignPort,
  { localVlan, segment }: LocalNetwork,
  { firewall }: HostSettings,
): boolean {
  if (tag === localVlan) return segment.type === "flat" || firewall.driver === "iptables_hybrid";
  return trunks === "all" || trunks.includes(localVlan);
}

export function foreignPortFlowSets(host: Host): FlowSet[] {
  return foreignPortsOf(host).map((port) => {
    const vlans = host.networks.flatMap((network) =>
      meetsFilters(port, network, host.settings) ? network.localVlan : [],
    );
    const owner = { name: `foreign-port/${port.name}` };
    return flowSet(owner, compileForeignPort, host.settings.bridges.integration, port, vlans);
  });
}

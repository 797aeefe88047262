// Other people's ports on br-int: hand-tagged, third-party and LOCAL. They are switched by NORMAL, as under the Python
// agent. Each is let in by its ofport, because a port that the agent has not seen may be an unwired guest.
import type { Host, HostSettings } from "../model/host.js";
import type { PortRow } from "../model/switch.js";
import { DEAD_VLAN, OFPORT_LOCAL, vifOf } from "../model/vif.js";
import { copyVlanTo, NORMAL, resubmit, set } from "../openflow/actions.js";
import { flowsFor, NO_VLAN_ID, TAGGED, type Flow } from "../openflow/flow.js";
import { part, type Part } from "./part.js";
import { learnSender, type Integration } from "./switching.js";
import { Int, Location, Reg } from "./tables.js";

export interface ForeignPort {
  readonly name: string;
  readonly ofports: readonly number[];
  /** The VLAN of its untagged frames. */
  readonly tag?: number;
  /** The VLANs that it carries tagged. */
  readonly trunks: readonly number[] | "all";
}

/** What a removed mapping or tunnel type has left behind. Switching it would join two physical networks. */
function isAbandonedUplink({ name, interfaces: [first] }: PortRow, { bridges }: HostSettings): boolean {
  if (first?.type !== "patch") return false;
  return name === bridges.patchToTunnel || (name.startsWith("int-") && first.options.peer === `phy-${name.slice(4)}`);
}

export function foreignPortsOf({ view, settings }: Host, uplinks: ReadonlySet<string>): ForeignPort[] {
  const found: ForeignPort[] = [];
  for (const row of view.bridges.get(settings.bridges.integration)?.ports.values() ?? []) {
    if (vifOf(row) || row.tag === DEAD_VLAN || uplinks.has(row.name) || isAbandonedUplink(row, settings)) continue;
    const mode = row.vlanMode ?? (row.tag === undefined ? "trunk" : "access");
    const trunks = row.trunks.length > 0 ? row.trunks : "all";
    found.push({
      name: row.name,
      ofports: row.interfaces.flatMap(({ ofport }) => ofport ?? []),
      tag: mode === "trunk" ? undefined : row.tag,
      trunks: mode === "access" || mode === "dot1q-tunnel" ? [] : trunks,
    });
  }
  return found;
}

/** LOCAL is a trunk of every VLAN on every host and is seldom used, so it is found by learning alone. */
export function carries({ ofports, tag, trunks }: ForeignPort, vlan: number): boolean {
  if (tag === vlan) return true;
  return !ofports.includes(OFPORT_LOCAL) && (trunks === "all" || trunks.includes(vlan));
}

function compileForeignPort(int: Integration, port: ForeignPort, onFlatNetwork: boolean): Flow[] {
  const flow = flowsFor(int.name, "let in a port that is not Neutron's");
  const learn = learnSender(int, Location.foreign);
  const throughFilters = [set(Reg.location, Location.foreign), resubmit(Int.forward)];
  return port.ofports.flatMap((in_port) => {
    const flows = [flow(Int.classify, 50, { in_port }, [NORMAL])];
    if (port.trunks.length > 0) {
      const actions = [copyVlanTo(Reg.localVlan), learn, ...throughFilters];
      flows.push(flow(Int.classify, 60, { in_port, vlan_tci: TAGGED }, actions));
    }
    if (port.tag !== undefined) {
      // The Python agent applies a guest's ingress rules to an access port's frames on flat networks alone.
      const actions = [set(Reg.localVlan, port.tag), learn, ...(onFlatNetwork ? throughFilters : [NORMAL])];
      flows.push(flow(Int.classify, 70, { in_port, vlan_tci: NO_VLAN_ID }, actions));
    }
    return flows;
  });
}

export function foreignPortParts(host: Host, int: Integration, ports: readonly ForeignPort[]): Part[] {
  return ports.map((port) => {
    const flat = host.networks.some(({ localVlan, segment }) => localVlan === port.tag && segment.type === "flat");
    return part(`foreign-port/${port.name}`, compileForeignPort, int, port, flat);
  });
}

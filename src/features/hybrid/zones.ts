// The conntrack zone of a port that is plugged through a Linux bridge. On the kernel datapath iptables and the switch
// share one conntrack table. So the switch uses the zone that iptables has for the port, and each knows every
// connection that the other has seen, whichever of them is filtering.
import type { PortConfig } from "../../model/host.js";
import type { RowChange } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { guardOf, type Vif } from "../../model/vif.js";
import { commit, resubmit, track } from "../../ovs/openflow/actions.js";
import { FAMILIES, flowsFor, ipMatch, type Flow, type Match } from "../../ovs/openflow/flow.js";
import { flowSet, portOwner, sharedOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Int, Reg } from "../../pipeline/tables.js";

/** In the external_ids of the qvo Interface. The zone must outlast the iptables rule that first named it. */
const ZONE_KEY = "holdfast-zone";
/** Above every local VLAN, as the Python agent's are. */
const FIRST_ZONE = 4097;
const ZONES = 65536 - FIRST_ZONE;

export function parseZone(text: string | undefined): number | undefined {
  const zone = Number(text);
  return Number.isInteger(zone) && zone >= FIRST_ZONE && zone < FIRST_ZONE + ZONES ? zone : undefined;
}

export function storedZone(vif: Vif): number | undefined {
  return parseZone(vif.interface.externalIds[ZONE_KEY]);
}

/** It follows from the id, so a port does not inherit the connections of the one that has just left. */
export function freeZone(portId: Uuid, taken: ReadonlySet<number>): number {
  let offset = parseInt(portId.slice(0, 8), 16) % ZONES;
  while (taken.has(FIRST_ZONE + offset)) offset = (offset + 1) % ZONES;
  return FIRST_ZONE + offset;
}

export function zoneChange(vif: Vif, zone: number | undefined): RowChange | undefined {
  const text = zone?.toString();
  if (vif.interface.externalIds[ZONE_KEY] === text) return undefined;
  const edit = { externalIds: { [ZONE_KEY]: text ?? null } };
  return { kind: "edit-interface", interface: vif.interface.uuid, edit, guard: guardOf(vif) };
}

function compileCommit(bridge: string): Flow[] {
  const flow = flowsFor(bridge, "track connections");
  return FAMILIES.map((family) =>
    flow(Int.commit, 20, { ct_state: ["+trk", "+new", "-rel"], ...ipMatch(family) }, [commit("ct_zone")]),
  );
}

/** A packet between two local ports is tracked twice, once in each one's zone. */
function compileZone(bridge: string, ofport: number, zone: number): Flow[] {
  const flow = flowsFor(bridge, "track connections in the port's own zone");
  const leave = resubmit(Int.commit);
  return FAMILIES.flatMap((family) => {
    const match = { [Reg.port]: ofport, ...ipMatch(family) };
    const fromPort: Match = { in_port: ofport, ct_state: ["+trk"], ...ipMatch(family) };
    return [
      flow(Int.egress, 30, match, [track(zone, Int.egressTracked)]),
      flow(Int.ingress, 30, match, [leave, track(zone, Int.ingressTracked)]),
      flow(Int.ingress, 25, fromPort, [leave, track(Reg.localVlan, Int.ingressTracked)]),
    ];
  });
}

export function zoneFlowSets(
  bridge: string,
  ports: readonly PortConfig[],
  zones: ReadonlyMap<Uuid, number>,
): FlowSet[] {
  const sets = ports.flatMap((port) => {
    const zone = port.protection === "stateful" ? zones.get(port.portId) : undefined;
    return zone === undefined ? [] : flowSet(portOwner(port, "/zone"), compileZone, bridge, port.ofport, zone);
  });
  return sets.length > 0 ? [flowSet(sharedOwner("port-zones"), compileCommit, bridge), ...sets] : [];
}

// With multicast snooping, NORMAL sends a solicitation only to the ports whose MLD reports it remembers. Without a
// querier it forgets them, and IPv6 stops. So these frames are flooded without it.
import { hasDevice, type PortConfig } from "../model/host.js";
import { NORMAL, output, UNTAG } from "../ovs/openflow/actions.js";
import { dhcpMatch, flowsFor, Icmpv6, icmpv6Match, MULTICAST, type Flow } from "../ovs/openflow/flow.js";
import { toUplink, type Lan } from "./switching.js";
import { Int, Reg } from "./tables.js";

const DISCOVERY = [
  icmpv6Match(Icmpv6.neighbourSolicitation),
  icmpv6Match(Icmpv6.routerSolicitation),
  dhcpMatch(6, "client"),
];

export function ofportsOf(ports: readonly PortConfig[]): number[] {
  return ports.flatMap((port) => (hasDevice(port) ? port.ofport : [])).sort((a, b) => a - b);
}

/** Only NORMAL reaches all kinds of foreign port. The second copy that others may then get does no harm. */
export function compileDiscovery(bridge: string, lan: Lan, ofports: readonly number[], foreign: boolean): Flow[] {
  const flow = flowsFor(bridge, "flood IPv6 discovery, whatever multicast snooping knows");
  const actions = [...(foreign ? [NORMAL] : []), ...toUplink(lan), UNTAG, ...ofports.map(output)];
  return DISCOVERY.map((kind) =>
    flow(Int.forward, 25, { [Reg.localVlan]: lan.localVlan, dl_dst: MULTICAST, ...kind }, actions),
  );
}

// With multicast snooping, NORMAL sends a solicitation only to the ports whose MLD reports it remembers. Without a
// querier it forgets them, and IPv6 stops. So these frames are flooded without it.
import { hasDevice, type LocalNetwork } from "../model/host.js";
import { remembered } from "../model/same.js";
import { NORMAL, output, UNTAG } from "../openflow/actions.js";
import { flowsFor, Icmpv6, icmpv6Match, MULTICAST, type Flow } from "../openflow/flow.js";
import { dhcpMatch } from "./firewall.js";
import { toUplink, type Integration, type Lan } from "./switching.js";
import { Int, Reg } from "./tables.js";

const DISCOVERY = [
  icmpv6Match(Icmpv6.neighbourSolicitation),
  icmpv6Match(Icmpv6.routerSolicitation),
  dhcpMatch(6, "client"),
];

export const ofportsOf = remembered(({ ports }: LocalNetwork): number[] =>
  ports
    .filter(hasDevice)
    .map(({ ofport }) => ofport)
    .sort((a, b) => a - b),
);

/** Only NORMAL reaches all kinds of foreign port. The second copy that others may then get does no harm. */
export function compileDiscovery(int: Integration, lan: Lan, ofports: readonly number[], foreign: boolean): Flow[] {
  const flow = flowsFor(int.name, "flood IPv6 discovery, whatever multicast snooping knows");
  const actions = [...(foreign ? [NORMAL] : []), ...toUplink(lan), UNTAG, ...ofports.map(output)];
  return DISCOVERY.map((kind) =>
    flow(Int.forward, 25, { [Reg.localVlan]: lan.localVlan, dl_dst: MULTICAST, ...kind }, actions),
  );
}

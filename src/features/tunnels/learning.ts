// MAC learning on br-tun, within the same quota as on br-int.
import { learnFallback, learnSource, learnTunnel, output, resubmit, type Action } from "../../ovs/openflow/actions.js";
import { flowsFor, VLAN_PRESENT, type Flow, type Register } from "../../ovs/openflow/flow.js";
import { attempt, compileOutcomes, KNOWN, NEW, NEW_SENDER, REST_SECONDS } from "../../pipeline/learning.js";
import { Attempt, Reg, Tun } from "../../pipeline/tables.js";

/** What br-tun learns sends the frame, and so cannot be looked up. A second learned flow records each source. */
export const FIND_TUNNEL_SENDER = resubmit(Tun.learnedSources);

export function compileTunnelLearning(bridge: string, patch: number): Flow[] {
  const rest = learnFallback(Tun.learnedSources, REST_SECONDS, ["vlan"], Attempt.over, Reg.attempt);
  return compileOutcomes(bridge, Tun.learn, rest, [output(patch)]);
}

export function compileTunnelLanLearning(bridge: string, localVlan: number, quota: number, patch: number): Flow[] {
  const learn = (limit?: number, result?: Register): Action[] => [
    // An account of its own, since the switch walks over all flows of a cookie to count those of one table.
    learnSource(Tun.learnedSources, { account: VLAN_PRESENT | localVlan, limit, result }, Reg.location),
    learnTunnel(Tun.unicast, { account: localVlan, limit }),
  ];
  const inLan = { dl_vlan: localVlan };
  return [
    flowsFor(bridge, NEW)(Tun.learn, 4, { ...inLan, ...NEW_SENDER }, attempt(Tun.learn, ...learn(quota, Reg.attempt))),
    flowsFor(bridge, KNOWN)(Tun.learn, 2, inLan, [...learn(), output(patch)]),
  ];
}

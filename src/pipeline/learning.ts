// MAC learning on br-int and br-tun, with a quota for each network. A learn action that has reached its limit also
// refuses to move a MAC, so the sender is looked up first: a known one is learned with no limit, which adds no flow.
import type { Host } from "../model/host.js";
import type { Action } from "../openflow/actions.js";
import {
  learnLocation,
  learnSource,
  learnTunnel,
  output,
  resubmit,
  resubmitAsAnswer,
  set,
} from "../openflow/actions.js";
import { flowsFor, type Flow, type Match } from "../openflow/flow.js";
import { Int, Location, Reg, Tun } from "./tables.js";

/** The switch counts a network's flows for each new MAC, under its one lock, so a share must stay small. */
const FEWEST_SHARES = 25;
const SMALLEST_SHARE = 250;
/** What Open vSwitch makes of a smaller mac-table-size. To a learn action, 0 would mean no limit. */
const SMALLEST_TABLE = 10;
/** The rest is kept for the network's ports on this host, however many machines are outside. */
const UPLINK_PART = 3 / 4;
const NEW_SENDER: Match = { [Reg.location]: 0 };
const KNOWN = "follow a MAC that has been learned";
const NEW = "learn a new MAC, within the network's quota";

/** The most MACs that one network may teach a bridge. It halves in steps, so that few new networks change it. */
export function macQuota({ settings, networks }: Host): number {
  const size = Math.max(settings.bridges.macTableSize, SMALLEST_TABLE);
  let shares = FEWEST_SHARES;
  while (shares < networks.length) shares *= 2;
  return Math.max(Math.floor(size / shares), Math.min(size, SMALLEST_SHARE));
}

/** For a frame on br-int whose local VLAN is in its register. */
export function learnSender(location: number): Action[] {
  return [set(Reg.sender, location), resubmit(Int.findSender)];
}

export function compileFindSender(bridge: string): Flow {
  const actions = [resubmitAsAnswer(Int.learned), resubmit(Int.learn), set(Reg.location, 0), set(Reg.sender, 0)];
  return flowsFor(bridge, "look up the source MAC")(Int.findSender, 0, {}, actions);
}

export function compileLearning(bridge: string, localVlan: number, quota: number): Flow[] {
  const inLan = { [Reg.localVlan]: localVlan };
  const learn = (limit?: number): Action[] => [
    learnLocation(Int.learned, { localVlan, limit }, Reg.localVlan, Reg.sender, Reg.location),
  ];
  const admit = flowsFor(bridge, NEW);
  return [
    admit(
      Int.learn,
      30,
      { ...inLan, ...NEW_SENDER, [Reg.sender]: Location.uplink },
      learn(Math.ceil(quota * UPLINK_PART)),
    ),
    admit(Int.learn, 20, { ...inLan, ...NEW_SENDER }, learn(quota)),
    flowsFor(bridge, KNOWN)(Int.learn, 10, inLan, learn()),
  ];
}

/** What br-tun learns sends the frame, and so cannot be looked up. A second learned flow records each source. */
export const FIND_TUNNEL_SENDER = resubmit(Tun.learnedSources);

export function compileTunnelLearning(bridge: string, localVlan: number, quota: number, patch: number): Flow[] {
  const learn = (limit?: number): Action[] => [
    learnSource(Tun.learnedSources, { localVlan, limit }, Reg.location),
    learnTunnel(Tun.unicast, { localVlan, limit }),
    output(patch),
  ];
  return [
    flowsFor(bridge, NEW)(Tun.learn, 3, { dl_vlan: localVlan, ...NEW_SENDER }, learn(quota)),
    flowsFor(bridge, KNOWN)(Tun.learn, 2, { dl_vlan: localVlan }, learn()),
  ];
}

// MAC learning on br-int and br-tun, with a quota for each network. A learn action that has reached its limit also
// refuses to move a MAC, so the sender is looked up first: a known one is learned with no limit, which adds no flow.
import type { Host } from "../model/host.js";
import type { Action, Quota } from "../ovs/openflow/actions.js";
import { learnFallback, learnLocation, resubmit, resubmitAsAnswer, set } from "../ovs/openflow/actions.js";
import { flowsFor, type Flow, type Match, type Table } from "../ovs/openflow/flow.js";
import { Attempt, Int, Location, Reg } from "./tables.js";

/** The switch counts a network's flows for each new MAC, under its one lock, so a share must stay small. */
const FEWEST_SHARES = 25;
const SMALLEST_SHARE = 250;
/** What Open vSwitch makes of a smaller mac-table-size. To a learn action, 0 would mean no limit. */
const SMALLEST_TABLE = 10;
/** The rest is kept for the network's ports on this host, however many machines are outside. */
const UPLINK_PART = 3 / 4;
/** A refused learn action makes the switch count too, so after one no new MAC from that port is tried for this long. */
export const REST_SECONDS = 30;
export const NEW_SENDER: Match = { [Reg.location]: 0, [Reg.attempt]: 0 };
export const KNOWN = "follow a MAC that has been learned";
export const NEW = "learn a new MAC, within the network's quota";

/** The most MACs that one network may teach a bridge. It halves in steps, so that few new networks change it. */
export function macQuota({ settings, networks }: Host): number {
  const size = Math.max(settings.bridges.macTableSize, SMALLEST_TABLE);
  let sets = FEWEST_SHARES;
  while (sets < networks.length) sets *= 2;
  return Math.max(Math.floor(size / sets), Math.min(size, SMALLEST_SHARE));
}

/** For a frame on br-int whose local VLAN is in its register. */
export function learnSender(location: number): Action[] {
  return [set(Reg.sender, location), resubmit(Int.findSender)];
}

/** The flows that all networks share, in a table that a new sender passes twice. `then` ends each way through it. */
export function compileOutcomes(bridge: string, table: Table, rest: Action, then: readonly Action[]): Flow[] {
  return [
    flowsFor(bridge, "the network's quota of MACs is full")(table, 6, { [Reg.attempt]: Attempt.refused }, [
      rest,
      ...then,
    ]),
    flowsFor(bridge, "learn no more from this frame")(table, 3, { [Reg.location]: 0 }, then),
  ];
}

export function attempt(table: Table, ...learns: readonly Action[]): Action[] {
  return [set(Reg.attempt, Attempt.over), ...learns, resubmit(table)];
}

export function compileIntegrationLearning(bridge: string): Flow[] {
  const find = [resubmit(Int.refusedSenders), resubmitAsAnswer(Int.learned), resubmit(Int.learn)];
  const clear = [Reg.location, Reg.sender, Reg.attempt].map((register) => set(register, 0));
  const rest = learnFallback(Int.refusedSenders, REST_SECONDS, [Reg.localVlan, Reg.sender], Attempt.over, Reg.attempt);
  return [
    flowsFor(bridge, "look up the source MAC")(Int.findSender, 0, {}, [...find, ...clear]),
    ...compileOutcomes(bridge, Int.learn, rest, []),
  ];
}

export function compileLanLearning(bridge: string, localVlan: number, quota: number): Flow[] {
  const inLan = { [Reg.localVlan]: localVlan };
  const learn = (bound?: Partial<Quota>): Action =>
    learnLocation(Int.learned, { account: localVlan, ...bound }, Reg.localVlan, Reg.sender, Reg.location);
  const admit = (priority: number, from: Match, limit: number): Flow => {
    const actions = attempt(Int.learn, learn({ limit, result: Reg.attempt }));
    return flowsFor(bridge, NEW)(Int.learn, priority, { ...inLan, ...NEW_SENDER, ...from }, actions);
  };
  return [
    admit(5, { [Reg.sender]: Location.uplink }, Math.ceil(quota * UPLINK_PART)),
    admit(4, {}, quota),
    flowsFor(bridge, KNOWN)(Int.learn, 2, inLan, [learn()]),
  ];
}

// The MACs in filtered ports' address pairs. Several ports may list one, here and on other hosts, as VRRP routers do.
// It leads to the one that last sent from it. While that is not known, all of them get its frames.
import { hasDevice, isFiltered, type LocalNetwork, type PortConfig } from "../model/host.js";
import { remembered } from "../model/same.js";
import { isGroupMac, type Mac } from "../model/values.js";
import { clone, resubmit, set } from "../ovs/openflow/actions.js";
import { flowsFor, type Flow } from "../ovs/openflow/flow.js";
import { learnSender } from "./learning.js";
import { toUplink, type Lan } from "./switching.js";
import { Int, Location, Reg } from "./tables.js";

export interface PairMac {
  readonly mac: Mac;
  /** The ports here that list it. */
  readonly holders: readonly Pick<PortConfig, "ofport" | "role">[];
}

/** A group address leads to every port, whoever lists it. */
export function pairMacsOf({ mac, addressPairs }: PortConfig): Mac[] {
  return [...new Set(addressPairs.map((pair) => pair.mac))].filter((other) => other !== mac && !isGroupMac(other));
}

/** An address pair never draws the MAC that another port here has for its own. */
export const pairMacsIn = remembered(({ ports }: LocalNetwork): PairMac[] => {
  const holders = new Map<Mac, PairMac["holders"]>();
  const listing = ports.filter((port) => port.addressPairs.length > 0 && isFiltered(port) && hasDevice(port));
  for (const port of listing.sort((a, b) => a.ofport - b.ofport)) {
    const holder = { ofport: port.ofport, role: port.role };
    for (const mac of pairMacsOf(port)) holders.set(mac, [...(holders.get(mac) ?? []), holder]);
  }
  if (holders.size > 0) for (const { mac } of ports) holders.delete(mac);
  return Array.from(holders, ([mac, own]) => ({ mac, holders: own }));
});

function compilePairMac(bridge: string, lan: Lan, { mac, holders }: PairMac): Flow[] {
  const flow = flowsFor(bridge, "send an address pair's frames to the port that last sent from its MAC");
  const unplaced = flowsFor(bridge, "send an address pair's frames to every port that may hold its MAC");
  const inLan = { [Reg.localVlan]: lan.localVlan };
  const toMac = { ...inLan, dl_dst: mac };
  const outward = [resubmit(Int.commit), ...toUplink(lan)];
  const toEach = holders.map(({ ofport }) => clone(set(Reg.location, ofport), resubmit(Int.pairHolder)));
  // A migrating guest may run at either end, wherever it last sent from.
  const settled = holders.filter(({ role }) => role !== "incoming");
  return [
    flow(Int.fromUplink, 11, { ...inLan, dl_src: mac }, [...learnSender(Location.uplink), resubmit(Int.forward)]),
    flow(Int.forward, 90, toMac, [resubmit(Int.learned), resubmit(Int.pairMac)]),
    ...settled.map(({ ofport }) =>
      flow(Int.pairMac, 10, { ...toMac, [Reg.location]: ofport }, [resubmit(Int.pairHolder)]),
    ),
    ...(settled.length === holders.length
      ? [flow(Int.pairMac, 10, { ...toMac, [Reg.location]: Location.uplink }, outward)]
      : []),
    unplaced(Int.pairMac, 5, toMac, [clone(...outward), ...toEach]),
  ];
}

export function compilePairMacs(bridge: string, lan: Lan, macs: readonly PairMac[]): Flow[] {
  return macs.flatMap((mac) => compilePairMac(bridge, lan, mac));
}

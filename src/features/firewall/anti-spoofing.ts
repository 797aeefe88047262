// What a port may use as its source.
import { macsOf, type PortConfig } from "../../model/host.js";
import type { AddressPair } from "../../model/objects.js";
import type { Cidr, Family, Mac } from "../../model/values.js";
import { familyOf, hostCidr, isEverywhere, linkLocal } from "../../model/values.js";
import { resubmit, type Action } from "../../ovs/openflow/actions.js";
import type { Flow, Match } from "../../ovs/openflow/flow.js";
import { addressMatch, dhcpMatch, EtherType, flowsFor, Icmpv6, icmpv6Match } from "../../ovs/openflow/flow.js";
import { UNSPECIFIED } from "./filter.js";
import { dropFor } from "../../pipeline/dropping.js";
import { learnSender } from "../../pipeline/learning.js";
import { pairMacsOf } from "../../pipeline/pair-macs.js";
import { Int, Reg } from "../../pipeline/tables.js";

export const ARP: Match = { dl_type: EtherType.arp };
export const ADVERTISEMENT = icmpv6Match(Icmpv6.neighbourAdvertisement);
/** Unless the code is matched too, Open vSwitch 3.1 has the kernel cache the verdict for every target. */
export const advertising = (target: Cidr): Match => ({ ...ADVERTISEMENT, icmp_code: 0, nd_target: target });
/** A hypervisor announces a migrated guest by RARP. */
const RARP: Match = { dl_type: EtherType.rarp };
const FROM_NOWHERE = addressMatch("src", UNSPECIFIED[6]);
const PASS = [resubmit(Int.forward)];
const SPOOFED = dropFor("spoofed-source");
const EGRESS = [resubmit(Int.egress)];

function pairsOf({ mac, fixedIps, addressPairs }: PortConfig): AddressPair[] {
  const own = [...fixedIps.map(({ ip }) => ip), linkLocal(mac)];
  return [...own.map((ip) => ({ mac, cidr: hostCidr(ip) })), ...addressPairs];
}

/** What the port may claim in ARP and neighbour advertisements, under any driver but openvswitch. */
export function claimsOf(port: PortConfig): Cidr[] {
  return [...pairsOf(port).map(({ cidr }) => cidr), ...macsOf(port).map((mac) => hostCidr(linkLocal(mac)))];
}

export function sourceFlows(
  bridge: string,
  port: PortConfig,
  table = Int.source,
): (priority: number, match: Match, actions: Action[]) => Flow {
  const flow = flowsFor(bridge, "check the port's source addresses");
  return (priority, match, actions) => flow(table, priority, { [Reg.port]: port.ofport, ...match }, actions);
}

/** The openvswitch driver's: each packet's MAC and address must be a pair of the port's. */
export function compileSourceCheck(bridge: string, port: PortConfig): Flow[] {
  const flow = sourceFlows(bridge, port);
  const learned = new Set(pairMacsOf(port));
  const from = (priority: number, dl_src: Mac, match: Match, then: readonly Action[]): Flow =>
    flow(priority, { dl_src, ...match }, [...(learned.has(dl_src) ? learnSender(port.ofport) : []), ...then]);
  const others = macsOf(port).filter((mac) => mac !== port.mac);
  const flows = [
    from(50, port.mac, {}, [resubmit(Int.addressless)]),
    ...others.map((mac) => from(60, mac, FROM_NOWHERE, EGRESS)),
  ];
  const announcers = new Set<Mac>();
  for (const { mac, cidr } of pairsOf(port)) {
    flows.push(from(60, mac, addressMatch("src", cidr), EGRESS));
    if (familyOf(cidr) === 4) {
      flows.push(from(90, mac, { ...ARP, arp_spa: cidr }, PASS));
      if (mac !== port.mac) announcers.add(mac);
    } else {
      // From any other MAC, it would teach the rest of the network that this MAC is here.
      for (const sender of new Set([mac, port.mac])) flows.push(from(90, sender, advertising(cidr), PASS));
    }
  }
  return flows.concat([...announcers].map((mac) => from(90, mac, RARP, PASS)));
}

/** What any port may send from its own MAC without one of its addresses. */
export function compileAddressless(bridge: string): Flow[] {
  const flow = flowsFor(bridge, "check the port's source addresses");
  return [
    flow(Int.addressless, 10, { ...addressMatch("src", UNSPECIFIED[4]), ...dhcpMatch(4, "client") }, PASS),
    flow(Int.addressless, 10, FROM_NOWHERE, EGRESS),
    flow(Int.addressless, 10, RARP, PASS),
    ...compileSpoofDrop(bridge, Int.addressless),
  ];
}

/** The noop driver's: the source MAC, and the address that an ARP packet or a neighbour advertisement claims. */
export function compileAntiSpoofing(bridge: string, port: PortConfig, onOwnMac: readonly Action[]): Flow[] {
  const flow = sourceFlows(bridge, port);
  const macs = macsOf(port);
  const checked = [...onOwnMac, ...PASS];
  const all = claimsOf(port);
  const check = (family: Family, kind: Match, claims: (cidr: Cidr) => Match[], then: Action[]): Flow[] => {
    const own = all.filter((cidr) => familyOf(cidr) === family);
    // As under the Python agent, 0.0.0.0/0 lifts the check of neighbour advertisements too.
    if ((family === 4 ? own : all).some(isEverywhere)) return [];
    return [flow(80, kind, SPOOFED), ...own.flatMap(claims).map((claim) => flow(90, { ...kind, ...claim }, then))];
  };
  return [
    ...macs.map((mac) => flow(60, { dl_src: mac }, checked)),
    ...check(4, ARP, (cidr) => macs.map((mac) => ({ dl_src: mac, arp_spa: cidr })), checked),
    ...check(6, ADVERTISEMENT, (cidr) => [advertising(cidr)], PASS),
  ];
}

export function compileSpoofDrop(bridge: string, table = Int.source): Flow[] {
  return [flowsFor(bridge, "the source is not one of the port's addresses")(table, 0, {}, SPOOFED)];
}

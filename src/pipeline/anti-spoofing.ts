// What a port may use as its source.
import type { Wiring } from "../model/host.js";
import type { AddressPair } from "../model/objects.js";
import type { Cidr, Family, Mac } from "../model/values.js";
import { familyOf, hostCidr, isEverywhere, linkLocal, literal, parseCidr } from "../model/values.js";
import { resubmit, type Action } from "../openflow/actions.js";
import type { Flow, Match } from "../openflow/flow.js";
import { addressMatch, EtherType, flowsFor, Icmpv6, icmpv6Match } from "../openflow/flow.js";
import { dhcpMatch } from "./firewall.js";
import { Int, Reg } from "./tables.js";

const NO_ADDRESS_YET = literal(parseCidr, "0.0.0.0");
const ARP: Match = { dl_type: EtherType.arp };
const ADVERTISEMENT = icmpv6Match(Icmpv6.neighbourAdvertisement);
/** Unless the code is matched too, Open vSwitch 3.1 has the kernel cache the verdict for every target. */
const advertising = (target: Cidr): Match => ({ ...ADVERTISEMENT, icmp_code: 0, nd_target: target });
const PASS = [resubmit(Int.forward)];

function pairsOf({ mac, fixedIps, addressPairs }: Wiring): AddressPair[] {
  const own = [...fixedIps.map(({ ip }) => ip), linkLocal(mac)];
  return [...own.map((ip) => ({ mac, cidr: hostCidr(ip) })), ...addressPairs];
}

export function macsOf({ mac, addressPairs }: Wiring): Mac[] {
  return [...new Set([mac, ...addressPairs.map((pair) => pair.mac)])];
}

function sourceFlows(bridge: string, port: Wiring): (priority: number, match: Match, actions: Action[]) => Flow {
  const flow = flowsFor(bridge, "check the port's source addresses");
  return (priority, match, actions) => flow(Int.source, priority, { [Reg.port]: port.ofport, ...match }, actions);
}

/** The openvswitch driver's: each packet's MAC and address must be a pair of the port's. */
export function compileSourceCheck(bridge: string, port: Wiring): Flow[] {
  const flow = sourceFlows(bridge, port);
  const flows = [
    flow(80, { dl_src: port.mac, ...addressMatch("src", NO_ADDRESS_YET), ...dhcpMatch(4, "client") }, PASS),
  ];
  const announcers = new Set([port.mac]);
  for (const { mac, cidr } of pairsOf(port)) {
    flows.push(flow(60, { dl_src: mac, ...addressMatch("src", cidr) }, [resubmit(Int.egress)]));
    if (familyOf(cidr) === 4) {
      flows.push(flow(90, { ...ARP, dl_src: mac, arp_spa: cidr }, PASS));
      announcers.add(mac);
    } else {
      flows.push(flow(90, advertising(cidr), PASS));
    }
  }
  // A hypervisor announces a migrated guest by RARP.
  return flows.concat([...announcers].map((mac) => flow(90, { dl_type: EtherType.rarp, dl_src: mac }, PASS)));
}

/** The noop driver's: the source MAC, and the address that an ARP packet or a neighbour advertisement claims. */
export function compileAntiSpoofing(bridge: string, port: Wiring, onOwnMac: readonly Action[]): Flow[] {
  const flow = sourceFlows(bridge, port);
  const macs = macsOf(port);
  const checked = [...onOwnMac, ...PASS];
  const all = [...pairsOf(port).map(({ cidr }) => cidr), ...macs.map((mac) => hostCidr(linkLocal(mac)))];
  const check = (family: Family, kind: Match, claims: (cidr: Cidr) => Match[], then: Action[]): Flow[] => {
    const own = all.filter((cidr) => familyOf(cidr) === family);
    // As under the Python agent, 0.0.0.0/0 lifts the check of neighbour advertisements too.
    if ((family === 4 ? own : all).some(isEverywhere)) return [];
    return [flow(80, kind, []), ...own.flatMap(claims).map((claim) => flow(90, { ...kind, ...claim }, then))];
  };
  return [
    ...macs.map((mac) => flow(60, { dl_src: mac }, checked)),
    ...check(4, ARP, (cidr) => macs.map((mac) => ({ dl_src: mac, arp_spa: cidr })), checked),
    ...check(6, ADVERTISEMENT, (cidr) => [advertising(cidr)], PASS),
  ];
}

export function compileSpoofDrop(bridge: string): Flow[] {
  return [flowsFor(bridge, "the source is not one of the port's addresses")(Int.source, 0, {}, [])];
}

// The verdicts of the iptables_hybrid driver, where they differ from the openvswitch driver's. On such a host the
// Python agent checks MACs, ARP and neighbour advertisements in the switch, and everything else in iptables.
import { macsOf, type PortConfig } from "../../model/host.js";
import { DIRECTIONS, type AddressPair } from "../../model/objects.js";
import { familyOf, hostCidr, isEverywhere, linkLocal, literal, parseCidr, type Mac } from "../../model/values.js";
import { resubmit, type Action } from "../../ovs/openflow/actions.js";
import { addressMatch, dhcpMatch, FAMILIES, flowsFor, Icmpv6, icmpv6Match } from "../../ovs/openflow/flow.js";
import { ipMatch, Protocol, type Flow, type Match } from "../../ovs/openflow/flow.js";
import { learnSender } from "../../pipeline/learning.js";
import { pairMacsOf } from "../../pipeline/pair-macs.js";
import { dropFor } from "../../pipeline/dropping.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";
import { ADVERTISEMENT, advertising, ARP, claimsOf, sourceFlows } from "./anti-spoofing.js";
import {
  ADDRESS_PROBES,
  compileFilter,
  compileServerBan,
  judgePacket,
  recordedProtocol,
  UNSPECIFIED,
} from "./filter.js";

const TO_EVERYBODY = addressMatch("dst", literal(parseCidr, "255.255.255.255"));
const TO_LINK_LOCAL = addressMatch("dst", literal(parseCidr, "fe80::/64"));
const FORWARD = [resubmit(Int.forward)];
const DELIVER = [resubmit(Int.deliver)];

export function compileHybridExceptions(bridge: string): Flow[] {
  const allow = flowsFor(bridge, "always allowed");
  const spoof = flowsFor(bridge, "the source is not one of the port's addresses");
  const invalid = flowsFor(bridge, "conntrack finds the packet invalid, so only a rule for itself can allow it");
  const discovery = Object.values(Icmpv6).filter((type) => type !== Icmpv6.routerAdvertisement);
  const addressless = [
    { ...dhcpMatch(4, "client"), ...addressMatch("src", UNSPECIFIED[4]), ...TO_EVERYBODY },
    ...ADDRESS_PROBES,
  ];
  const outward = [...FAMILIES.map((family) => dhcpMatch(family, "client")), ...discovery.map(icmpv6Match)];
  const inward = [
    { ...dhcpMatch(4, "server"), ...TO_EVERYBODY },
    { ...dhcpMatch(6, "server"), ...TO_LINK_LOCAL },
    ...[Icmpv6.listenerQuery, Icmpv6.neighbourSolicitation, Icmpv6.neighbourAdvertisement].map(icmpv6Match),
  ];
  const answers: Match[] = [
    { [Reg.check]: Check.egress | Check.reply, nw_proto: Protocol.icmpv6 },
    recordedProtocol(Protocol.icmpv6, Check.reply),
  ];
  return [
    ...addressless.map((match) => allow(Int.sourceAddress, 100, match, FORWARD)),
    ...[ARP, ...FAMILIES.map(ipMatch)].map((match) => spoof(Int.sourceAddress, 20, match, dropFor("spoofed-source"))),
    allow(Int.sourceAddress, 0, {}, FORWARD),
    ...compileServerBan(bridge),
    ...outward.map((match) => allow(Int.egress, 100, match, FORWARD)),
    // All other ICMPv6 may leave too. It passes conntrack first, so that the answer to an echo request is let in.
    allow(Int.egressVerdict, 5, { ...ipMatch(6), nw_proto: Protocol.icmpv6 }, FORWARD),
    ...answers.map((match) => allow(Int.ingressVerdict, 5, { ...ipMatch(6), ...match }, DELIVER)),
    ...inward.map((match) => allow(Int.ingress, 100, match, DELIVER)),
    allow(Int.ingress, 1, {}, DELIVER),
    ...DIRECTIONS.map((side) => invalid(Int[`${side}State`], 101, { ct_state: ["+trk", "+inv"] }, judgePacket(side))),
  ];
}

/** The source MAC, and the target of a neighbour advertisement. */
function compileMacCheck(bridge: string, port: PortConfig): Flow[] {
  const flow = sourceFlows(bridge, port);
  const next = [resubmit(Int.sourceAddress)];
  const byMac = macsOf(port).map((mac) => flow(60, { dl_src: mac }, next));
  const claims = claimsOf(port);
  if (claims.some(isEverywhere)) return byMac;
  const targets = claims.filter((cidr) => familyOf(cidr) === 6);
  return [
    ...byMac,
    flow(80, ADVERTISEMENT, dropFor("spoofed-source")),
    ...targets.map((cidr) => flow(90, advertising(cidr), next)),
  ];
}

/** A MAC may use its link-local address only if it has another IPv6 address. */
function pairsOf({ mac, fixedIps, addressPairs }: PortConfig): AddressPair[] {
  const pairs = [...fixedIps.map(({ ip }) => ({ mac, cidr: hostCidr(ip) })), ...addressPairs];
  const withIpv6 = new Set(pairs.flatMap((pair) => (familyOf(pair.cidr) === 6 ? pair.mac : [])));
  return [...pairs, ...Array.from(withIpv6, (own) => ({ mac: own, cidr: hostCidr(linkLocal(own)) }))];
}

function compileAddressCheck(bridge: string, port: PortConfig): Flow[] {
  const flow = sourceFlows(bridge, port, Int.sourceAddress);
  const learned = new Set(pairMacsOf(port));
  const from = (priority: number, dl_src: Mac, match: Match, next: readonly Action[]): Flow =>
    flow(priority, { dl_src, ...match }, [...(learned.has(dl_src) ? learnSender(port.ofport) : []), ...next]);
  const [pairs, egress] = [pairsOf(port), [resubmit(Int.egress)]];
  const flows = pairs.flatMap(({ mac, cidr }) => [
    from(60, mac, addressMatch("src", cidr), egress),
    ...(familyOf(cidr) === 4 ? [flow(50, { ...ARP, arp_spa: cidr }, FORWARD)] : []),
    // A gratuitous ARP is what moves a virtual router's MAC.
    ...(familyOf(cidr) === 4 && learned.has(mac) ? [from(60, mac, { ...ARP, arp_spa: cidr }, FORWARD)] : []),
  ]);
  for (const family of FAMILIES) {
    // The driver checks no source of an IP version in which the port has no address.
    if (port.fixedIps.length === 0) flows.push(from(40, port.mac, ipMatch(family), egress));
    else if (!pairs.some(({ cidr }) => familyOf(cidr) === family)) flows.push(flow(40, ipMatch(family), egress));
  }
  return flows;
}

/** DHCP may answer to the port's own addresses, and routers may advertise themselves only to a port with IPv6. */
function compileProviderRules(bridge: string, { ofport, fixedIps }: PortConfig): Flow[] {
  const offers = fixedIps.map(({ ip }) => ({
    ...dhcpMatch(familyOf(ip), "server"),
    ...addressMatch("dst", hostCidr(ip)),
  }));
  const advertisements = fixedIps.some(({ ip }) => familyOf(ip) === 6) ? [icmpv6Match(Icmpv6.routerAdvertisement)] : [];
  return [...offers, ...advertisements].map((match) =>
    flowsFor(bridge, "always allowed")(Int.ingress, 99, { [Reg.port]: ofport, ...match }, DELIVER),
  );
}

export function compileHybridPort(bridge: string, port: PortConfig): Flow[] {
  return [
    ...compileMacCheck(bridge, port),
    ...compileAddressCheck(bridge, port),
    ...compileProviderRules(bridge, port),
    ...compileFilter(bridge, port, FAMILIES.map(ipMatch)),
  ];
}

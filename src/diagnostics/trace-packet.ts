// From an operator's question to a packet, and the places where it enters the switch.
import type { Snapshot } from "../agent/snapshot.js";
import type { PortState } from "../ports/state.js";
import { familyOf, groupMacOf, parseIp, parseMac, type Family, type Ip } from "../model/values.js";
import { BROADCAST, Protocol } from "../ovs/openflow/flow.js";
import { innerOfport, patchFor } from "../pipeline/patches.js";
import { findPort } from "./ports.js";
import { Exit, Failure } from "../control/protocol.js";
import type { PacketQuestion } from "../control/requests.js";
import type { Packet } from "../control/shapes.js";
import { identityOf, isRouterPort, neighbourOf, onLink, routeTo, type Stop } from "./trace-route.js";

/** Stands for a machine that this host knows nothing of. It is from the range that is reserved for documentation. */
const STRANGER = "00:00:5e:00:53:01";
const EPHEMERAL_PORT = 49152;
const ECHO_REQUEST = { 4: 8, 6: 128 } as const;
const ECHO_REPLY = { 4: 0, 6: 129 } as const;
/** By destination port. DHCP needs no rule, but only from these source ports. */
const DHCP_SOURCES: Record<PacketQuestion["direction"], Partial<Record<number, number>>> = {
  egress: { 67: 68, 547: 546 },
  ingress: { 68: 67, 546: 547 },
};

/** The packet's way up to a router, or on from one, or all of it. */
export interface Leg {
  readonly packet: Packet;
  /** As `ofproto/trace` takes them. */
  readonly bridge: string;
  readonly flow: string;
  readonly flags: readonly string[];
  /** Each is absent beyond the uplink. */
  readonly sender: PortState | undefined;
  readonly receiver: PortState | undefined;
}

export interface Probe {
  readonly family: Family;
  readonly legs: readonly [Leg, ...Leg[]];
  /** The router's ports that it passes, in order. */
  readonly via: readonly PortState[];
  /** The port that was named as the peer, if the way to it leaves this host. */
  readonly unreached: PortState | undefined;
}

interface Entry {
  readonly bridge: string;
  readonly fields: readonly string[];
}

interface End {
  readonly mac: string;
  readonly address: Ip;
}

function mistake(message: string): never {
  throw new Failure(Exit.mistake, message);
}

function given<T>(parse: (text: string) => T | undefined, text: string | undefined, what: string): T | undefined {
  return text === undefined ? undefined : (parse(text) ?? mistake(`${text} is not ${what}.`));
}

function endsOf(port: PortState, named: PortState | undefined, question: PacketQuestion): { own: End; peer: Ip } {
  const own = identityOf(port);
  const ownAddress = given(parseIp, question.address, "an IP address");
  const shared = (ip: Ip): boolean => (ownAddress ? [ownAddress] : own.addresses).map(familyOf).includes(familyOf(ip));
  const peer =
    parseIp(question.peer) ??
    (named ? identityOf(named).addresses : []).toSorted((a, b) => familyOf(a) - familyOf(b)).find(shared) ??
    mistake(`The two ports have no addresses of one IP version.`);
  const family = familyOf(peer);
  const address =
    ownAddress ??
    own.addresses.find((ip) => familyOf(ip) === family) ??
    mistake(`The agent knows no IPv${family} address of this port. Give one with --address.`);
  if (familyOf(address) !== family) mistake(`${address} and ${peer} are not of one IP version.`);
  const mac =
    given(parseMac, question.mac, "a MAC address") ??
    own.mac ??
    mistake("The agent does not know this port's MAC. Give it with --mac.");
  return { own: { mac, address }, peer };
}

/** From the port outwards, two stops for each leg. `elsewhere` is whether the peer is known to be on another network. */
function stopsOf(
  snapshot: Snapshot,
  own: Required<Stop>,
  peer: Ip,
  elsewhere: boolean,
  question: PacketQuestion,
): Stop[] {
  const { port } = own;
  const peerMac = given(parseMac, question.peerMac, "a MAC address");
  if (peerMac) return [own, neighbourOf(snapshot, port, peerMac) ?? { mac: peerMac }];
  const group = groupMacOf(peer);
  if (group) return [own, { mac: group }];
  const near = question.routed || elsewhere ? undefined : onLink(snapshot, port, peer);
  const route = near || question.protocol === "arp" ? undefined : routeTo(snapshot, port, peer);
  if (route && (route.onward || question.routed || elsewhere)) return [own, route.gateway, ...(route.onward ?? [])];
  if (question.routed)
    throw new Failure(Exit.no, `No router on this host has a wired port on this port's IPv${familyOf(peer)} subnet.`);
  return [own, near ?? { mac: STRANGER }];
}

/** A reply enters at br-int, because a patch port would clear its connection. */
function fromPort({ settings, view, tracers }: Snapshot, port: PortState, isReply = false): Entry {
  const [entry] = view && !isReply ? tracers.flatMap((tracer) => tracer.entryOf?.(port.vif, view) ?? []) : [];
  const { bridge, vif, vlan } = entry ?? { bridge: settings.bridges.integration, vif: port.vif, vlan: 0 };
  const { ofport, error = "it has no ofport" } = vif.interface;
  if (ofport === undefined) throw new Failure(Exit.no, `The switch has not opened ${vif.row.name}: ${error}.`);
  return { bridge, fields: [`in_port=${ofport}`, ...(vlan > 0 ? [`dl_vlan=${vlan}`] : [])] };
}

/** Returns nothing until the server has described the port, since its segment decides the uplink. */
function fromUplink({ settings, view }: Snapshot, { config, mapping: network }: PortState): Entry | undefined {
  const uplink = config && view && innerOfport(patchFor(config.segment, settings), view, settings);
  if (uplink === undefined || !network) return undefined;
  const { segment, localVlan } = network;
  const tag =
    segment.type === "flat" ? [] : [`dl_vlan=${segment.type === "vlan" ? segment.segmentationId : localVlan}`];
  return { bridge: settings.bridges.integration, fields: [`in_port=${uplink}`, ...tag] };
}

function payloadOf(question: PacketQuestion, from: End, to: End): { fields: string[]; packet: Packet } {
  const { protocol } = question;
  const family = familyOf(from.address);
  const packet = (name: string, source: number | null = null, destination: number | null = null): Packet => ({
    protocol: name,
    source: { ...from, port: source },
    destination: { ...to, mac: protocol === "arp" ? BROADCAST : (groupMacOf(to.address) ?? to.mac), port: destination },
  });
  if (protocol === "arp") {
    if (family === 6) mistake("ARP is for IPv4 addresses.");
    const fields = ["arp", "arp_op=1", `arp_sha=${from.mac}`, `arp_spa=${from.address}`, `arp_tpa=${to.address}`];
    return { fields, packet: packet("arp") };
  }
  const [ip, prefix] = family === 4 ? ["ip", "nw"] : ["ipv6", "ipv6"];
  // Without `trk`, the pipeline leaves the opener's tuple alone until it has been through conntrack.
  const opener = (number: number, source: number, destination: number): string[] => [
    ...["ct_state=est", `ct_nw_proto=${number}`, `ct_${prefix}_src=${to.address}`, `ct_${prefix}_dst=${from.address}`],
    ...[`ct_tp_src=${source}`, `ct_tp_dst=${destination}`],
  ];
  const header = (number: number, source = 0, destination = 0): string[] => [
    ip,
    `nw_proto=${number}`,
    "nw_ttl=64",
    `${prefix}_src=${from.address}`,
    `${prefix}_dst=${to.address}`,
    ...(question.reply ? opener(number, source, destination) : []),
  ];
  if (typeof protocol === "number") return { fields: header(protocol), packet: packet(String(protocol)) };
  if (protocol === "icmp") {
    const asked = question.destinationPort ?? ECHO_REQUEST[family];
    if (question.reply && asked !== ECHO_REQUEST[family])
      mistake("Of all ICMP types, --reply knows only a ping's reply.");
    const type = question.reply ? ECHO_REPLY[family] : asked;
    const [name, number] = family === 4 ? ["icmp", Protocol.icmp] : ["icmpv6", Protocol.icmpv6];
    return {
      fields: [...header(number, asked), `${name}_type=${type}`, `${name}_code=0`],
      packet: packet(`${name}/${type}`),
    };
  }
  const { destinationPort = 0, direction } = question;
  const usual = protocol === "udp" ? DHCP_SOURCES[direction][destinationPort] : undefined;
  const { sourcePort = usual ?? EPHEMERAL_PORT } = question;
  const [source, destination] = question.reply ? [destinationPort, sourcePort] : [sourcePort, destinationPort];
  const fields = [
    ...header(Protocol[protocol], sourcePort, destinationPort),
    `${protocol}_src=${source}`,
    `${protocol}_dst=${destination}`,
  ];
  return { fields, packet: packet(protocol, source, destination) };
}

/** `why` is what the port is waiting for, if anything. */
export function probeFor(snapshot: Snapshot, port: PortState, question: PacketQuestion, why: string | null): Probe {
  const named = parseIp(question.peer) ? undefined : findPort(snapshot, question.peer);
  const { own, peer } = endsOf(port, named, question);
  const [ours, theirs] = [port, named].map((each) => each && identityOf(each).networkId);
  const elsewhere = ours !== undefined && theirs !== undefined && ours !== theirs;
  const outwards = stopsOf(snapshot, { mac: own.mac, port }, peer, elsewhere, question);
  const sending = (question.direction === "egress") !== (question.reply === true);
  // A peer on another host is routed there, so its packet never crosses its own network here.
  const known = !sending && outwards[3]?.port === undefined ? outwards.slice(0, 2) : outwards;
  const stops = (sending ? known : known.toReversed()) as [Stop, Stop, Stop?, Stop?];
  const [source, destination] = sending ? [own.address, peer] : [peer, own.address];

  const legOf = (from: Stop, to: Stop): Leg => {
    const ends = [
      { mac: from.mac, address: source },
      { mac: to.mac, address: destination },
    ] as const;
    const { fields, packet } = payloadOf(question, ...ends);
    const entry = from.port ? fromPort(snapshot, from.port, question.reply) : fromUplink(snapshot, port);
    if (entry === undefined) {
      const reason = why ?? "its network is local to this host, and no port here has that address";
      throw new Failure(Exit.no, `Cannot tell where a packet for port ${port.vif.claim} enters the switch: ${reason}.`);
    }
    const flow = [...entry.fields, `dl_src=${packet.source.mac}`, `dl_dst=${packet.destination.mac}`, ...fields].join();
    // Once for each pass through conntrack that the packet may make.
    const flags = question.reply ? [1, 2].flatMap(() => ["--ct-next", "trk,est,rpl"]) : [];
    return { packet, bridge: entry.bridge, flow, flags, sender: from.port, receiver: to.port };
  };
  const [first, second, third, fourth] = stops;
  const ports = stops.flatMap((stop) => stop?.port ?? []);
  return {
    family: familyOf(peer),
    legs: [legOf(first, second), ...(third && fourth ? [legOf(third, fourth)] : [])],
    via: ports.filter((each) => each !== port && isRouterPort(each) && !identityOf(each).addresses.includes(peer)),
    unreached: elsewhere && named && !ports.includes(named) ? named : undefined,
  };
}

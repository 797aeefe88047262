// From an operator's question to a packet, and the place where it enters br-int.
import type { Agent } from "../agent/agent.js";
import type { Plug } from "../agent/readiness.js";
import { lastGood } from "../model/cloud.js";
import { isTunnel, tunnelKey } from "../model/host.js";
import { familyOf, parseIp, parseMac, type Family, type Ip, type Mac } from "../model/values.js";
import { BROADCAST, Protocol } from "../openflow/flow.js";
import { innerOfport, patchFor } from "../pipeline/patches.js";
import { findPlug } from "./ports.js";
import { Exit, Failure, type TraceQuestion } from "./protocol.js";
import type { Packet } from "./shapes.js";

/** Stands for a machine that this host knows nothing of. It is from the range that is reserved for documentation. */
const STRANGER = "00:00:5e:00:53:01";
const EPHEMERAL_PORT = 49152;
const ECHO_REQUEST = { 4: 8, 6: 128 } as const;

export interface Probe {
  readonly packet: Packet;
  readonly family: Family;
  /** As `ofproto/trace` takes it. */
  readonly flow: string;
  /** The other end, if it is a port of the same network on this host. */
  readonly neighbour: Plug | undefined;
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

function identityOf({ wiring, answer, vif }: Plug): { mac?: Mac; addresses: Ip[]; networkId?: string } {
  const port = wiring ?? lastGood(answer);
  return {
    mac: port?.mac ?? parseMac(vif.interface.externalIds["attached-mac"] ?? ""),
    addresses: port?.fixedIps.map(({ ip }) => ip) ?? [],
    networkId: port?.networkId,
  };
}

function remoteMacOf(agent: Agent, { wiring }: Plug, address: Ip): Mac | undefined {
  const table = wiring && isTunnel(wiring.segment) && agent.reconciler.host?.remotes.get(tunnelKey(wiring.segment));
  return [...(table ? table.values() : [])].flatMap(({ entries }) => entries).find(({ ip }) => ip === address)?.mac;
}

function endsOf(agent: Agent, plug: Plug, question: TraceQuestion): { own: End; peer: End; neighbour?: Plug } {
  const own = identityOf(plug);
  const ownAddress = given(parseIp, question.address, "an IP address");
  const peerMac = given(parseMac, question.peerMac, "a MAC address");
  const named = parseIp(question.peer) ? undefined : identityOf(findPlug(agent, question.peer));
  const shared = (ip: Ip): boolean => (ownAddress ? [ownAddress] : own.addresses).map(familyOf).includes(familyOf(ip));
  const peerAddress =
    parseIp(question.peer) ??
    named?.addresses.toSorted((a, b) => familyOf(a) - familyOf(b)).find(shared) ??
    mistake(`The two ports have no addresses of one IP version.`);
  const family = familyOf(peerAddress);
  const address =
    ownAddress ??
    own.addresses.find((ip) => familyOf(ip) === family) ??
    mistake(`The agent knows no IPv${family} address of this port. Give one with --address.`);
  if (familyOf(address) !== family) mistake(`${address} and ${peerAddress} are not of one IP version.`);
  const mac =
    given(parseMac, question.mac, "a MAC address") ??
    own.mac ??
    mistake("The agent does not know this port's MAC. Give it with --mac.");

  const neighbour = agent.planner.plugs.find((other) => {
    const { networkId, addresses, mac: otherMac } = identityOf(other);
    if (other === plug || networkId === undefined || networkId !== own.networkId) return false;
    return peerMac ? otherMac === peerMac : addresses.includes(peerAddress);
  });
  const found = peerMac ?? (neighbour && identityOf(neighbour).mac) ?? remoteMacOf(agent, plug, peerAddress);
  return { own: { mac, address }, peer: { mac: found ?? STRANGER, address: peerAddress }, neighbour };
}

function fromPort({ vif }: Plug): string[] {
  if (vif.interface.ofport !== undefined) return [`in_port=${vif.interface.ofport}`];
  throw new Failure(
    Exit.no,
    `The switch has not opened ${vif.row.name}: ${vif.interface.error ?? "it has no ofport"}.`,
  );
}

/** Without the server's word, the way in is not known. */
function fromUplink({ world: { settings, ovsdb } }: Agent, { wiring, network }: Plug): string[] | undefined {
  const uplink = wiring && ovsdb.view && innerOfport(patchFor(wiring.segment, settings), ovsdb.view, settings);
  if (uplink === undefined || !network) return undefined;
  const { segment, localVlan } = network;
  const tag =
    segment.type === "flat" ? [] : [`dl_vlan=${segment.type === "vlan" ? segment.segmentationId : localVlan}`];
  return [`in_port=${uplink}`, ...tag];
}

function payloadOf(question: TraceQuestion, from: End, to: End): { fields: string[]; packet: Packet } {
  const { protocol } = question;
  const family = familyOf(from.address);
  const packet = (name: string, source: number | null = null, destination: number | null = null): Packet => ({
    protocol: name,
    source: { ...from, port: source },
    destination: { ...to, ...(protocol === "arp" && { mac: BROADCAST }), port: destination },
  });
  if (protocol === "arp") {
    if (family === 6) mistake("ARP is for IPv4 addresses.");
    const fields = ["arp", "arp_op=1", `arp_sha=${from.mac}`, `arp_spa=${from.address}`, `arp_tpa=${to.address}`];
    return { fields, packet: packet("arp") };
  }
  const [ip, prefix] = family === 4 ? ["ip", "nw"] : ["ipv6", "ipv6"];
  const header = (number: number): string[] => [
    ip,
    `nw_proto=${number}`,
    "nw_ttl=64",
    `${prefix}_src=${from.address}`,
    `${prefix}_dst=${to.address}`,
  ];
  if (typeof protocol === "number") return { fields: header(protocol), packet: packet(String(protocol)) };
  if (protocol === "icmp") {
    const type = question.destinationPort ?? ECHO_REQUEST[family];
    const [name, number] = family === 4 ? ["icmp", Protocol.icmp] : ["icmpv6", Protocol.icmpv6];
    return { fields: [...header(number), `${name}_type=${type}`, `${name}_code=0`], packet: packet(`${name}/${type}`) };
  }
  const { sourcePort = EPHEMERAL_PORT, destinationPort = 0 } = question;
  const ports = [`${protocol}_src=${sourcePort}`, `${protocol}_dst=${destinationPort}`];
  return { fields: [...header(Protocol[protocol]), ...ports], packet: packet(protocol, sourcePort, destinationPort) };
}

/** `why` is what the port is waiting for, if anything. */
export function probeFor(agent: Agent, plug: Plug, question: TraceQuestion, why: string | null): Probe {
  const { own, peer, neighbour } = endsOf(agent, plug, question);
  const sending = question.direction === "egress";
  const { fields, packet } = payloadOf(question, sending ? own : peer, sending ? peer : own);
  const entry = sending ? fromPort(plug) : neighbour ? fromPort(neighbour) : fromUplink(agent, plug);
  if (entry === undefined) {
    const reason = why ?? "its network is local to this host, and no port here has that address";
    throw new Failure(Exit.no, `There is no way in to trace for port ${plug.vif.claim}: ${reason}.`);
  }
  const flow = [...entry, `dl_src=${packet.source.mac}`, `dl_dst=${packet.destination.mac}`, ...fields].join();
  return { packet, family: familyOf(own.address), flow, neighbour };
}

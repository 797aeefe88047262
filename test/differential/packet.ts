/** One packet, as text for `ofproto/trace` and as bytes for the datapath. */
import { buildFrame } from "../lab/frames.js";
import { familyOf, ipBytes, macBytes } from "./addresses.js";

export const [ARP, RARP, IPV4, IPV6] = [0x0806, 0x8035, 0x0800, 0x86dd];
export const [ICMP, TCP, UDP, ICMPV6, SCTP] = [1, 6, 17, 58, 132];

export interface Datagram {
  src: string;
  dst: string;
  protocol: number;
  /** The source and destination ports, or the ICMP type and code. */
  ports: readonly [number, number];
  /** Of a neighbour solicitation or advertisement. */
  target?: string;
  /** It answers a SYN. */
  ack?: boolean;
  /** What an ICMP error is about. */
  quoted?: Datagram;
}

export interface Packet {
  srcMac: string;
  dstMac: string;
  /** A tag that the sender has no right to. */
  vlan?: number;
  ethertype: number;
  /** The address that an ARP packet claims. */
  claim?: string;
  /** And the one that it asks for. */
  asks?: string;
  ip?: Datagram;
}

export const hasPorts = (protocol?: number): boolean => protocol === TCP || protocol === UDP || protocol === SCTP;
export const isIcmp = ({ src, protocol }: Datagram): boolean => protocol === (familyOf(src) === 4 ? ICMP : ICMPV6);
export const ethertypeOf = ({ src }: Datagram): number => (familyOf(src) === 4 ? IPV4 : IPV6);

function addressFields({ src, dst, protocol }: Datagram, prefix = ""): string[] {
  const kind = familyOf(src) === 4 ? "nw" : "ipv6";
  return [`${prefix}${kind}_src=${src}`, `${prefix}${kind}_dst=${dst}`, `${prefix}nw_proto=${protocol}`];
}

function portNames(ip: Datagram): string[] {
  if (isIcmp(ip)) return familyOf(ip.src) === 4 ? ["icmp_type", "icmp_code"] : ["icmpv6_type", "icmpv6_code"];
  const name = { [TCP]: "tcp", [UDP]: "udp", [SCTP]: "sctp" }[ip.protocol];
  return name ? [`${name}_src`, `${name}_dst`] : [];
}

export function packetFields({ srcMac, dstMac, ethertype, claim, asks, ip }: Packet): string[] {
  const fields = [`dl_src=${srcMac}`, `dl_dst=${dstMac}`, `dl_type=${ethertype}`];
  if (claim) fields.push("arp_op=1", `arp_spa=${claim}`, `arp_sha=${srcMac}`);
  if (asks) fields.push(`arp_tpa=${asks}`);
  if (ip) fields.push(...addressFields(ip), "nw_ttl=64", ...portNames(ip).map((name, i) => `${name}=${ip.ports[i]}`));
  if (ip?.target) fields.push(`nd_target=${ip.target}`);
  return fields;
}

/**
 * `--ct-next` sets the state alone, but a trace carries the other conntrack fields along from its first packet. They
 * need a valid state there. One without `trk` is that, and neither pipeline takes it for a packet that was tracked.
 */
export function originFields(origin: Datagram): string[] {
  const [src, dst] = portNames(origin).length > 0 ? origin.ports : [0, 0];
  return ["ct_state=est", ...addressFields(origin, "ct_"), `ct_tp_src=${src}`, `ct_tp_dst=${dst}`];
}

const shorts = (...values: number[]): Buffer => Buffer.from(values.flatMap((value) => [value >> 8, value & 0xff]));

function checksum(bytes: Buffer): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += bytes.readUInt16BE(at);
  return 0xffff - (sum % 0xffff || 0xffff);
}

function transportBytes(ip: Datagram): Buffer {
  const [first, second] = ip.ports;
  const summed = (at: number, bytes: Buffer): Buffer => {
    const pseudo = ip.protocol === ICMP ? [] : [ipBytes(ip.src), ipBytes(ip.dst), shorts(ip.protocol, bytes.length)];
    bytes.writeUInt16BE(checksum(Buffer.concat([...pseudo, bytes])) || 0xffff, at);
    return bytes;
  };
  if (isIcmp(ip)) {
    const body = ip.quoted ? datagramBytes(ip.quoted) : ip.target ? ipBytes(ip.target) : Buffer.alloc(16);
    return summed(2, Buffer.concat([shorts((first << 8) | second, 0, 0, 0), body]));
  }
  if (ip.protocol === UDP) return summed(6, shorts(first, second, 12, 0, 0, 0));
  if (ip.protocol !== TCP) return shorts(first, second, 0, 0, 0, 0, 0, 0);
  return summed(16, shorts(first, second, 0, 100, 0, ip.ack ? 101 : 0, ip.ack ? 0x5012 : 0x5002, 1000, 0, 0));
}

function datagramBytes(ip: Datagram): Buffer {
  const [payload, addresses] = [transportBytes(ip), [ipBytes(ip.src), ipBytes(ip.dst)]];
  if (familyOf(ip.src) === 6) {
    return Buffer.concat([shorts(0x6000, 0, payload.length, (ip.protocol << 8) | 255), ...addresses, payload]);
  }
  const header = Buffer.concat([shorts(0x4500, 20 + payload.length, 0, 0, 0x4000 | ip.protocol, 0), ...addresses]);
  header.writeUInt16BE(checksum(header), 10);
  return Buffer.concat([header, payload]);
}

export function packetBytes({ srcMac, dstMac, ethertype, claim, asks, ip }: Packet, vlan?: number): Buffer {
  const target = [Buffer.alloc(6), ipBytes(asks ?? "0.0.0.0")];
  const arp = claim && Buffer.concat([shorts(1, IPV4, 0x0604, 1), macBytes(srcMac), ipBytes(claim), ...target]);
  const payload = ip ? datagramBytes(ip) : arp || undefined;
  return buildFrame({ source: srcMac, destination: dstMac, vlans: vlan ? [vlan] : [], ethertype, payload });
}

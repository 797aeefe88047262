// The headers of a sampled frame. A guest has written it, so it may end anywhere. Its payload is never looked at.
import ipaddr from "ipaddr.js";
import type { Packet } from "../../control/shapes.js";
import { EtherType, Icmpv6, Protocol } from "../../ovs/openflow/flow.js";

const VLAN_TAGS = [0x8100, 0x88a8];
/** Hop-by-hop options, routing and destination options. */
const EXTENSIONS = [0, 43, 60];
const FRAGMENT = 44;

interface Headers {
  readonly protocol: string;
  readonly addresses?: readonly [string, string];
  readonly ports?: readonly [number, number];
}

function addressAt(bytes: Buffer, at: number, length: 4 | 16): string {
  return ipaddr.fromByteArray([...bytes.subarray(at, at + length)]).toString();
}

/** `body` is empty for a later fragment, which has no ports. */
function readTransport(number: number, body: Buffer, addresses: readonly [string, string]): Headers {
  const name = Object.entries(Protocol).find(([, known]) => known === number)?.[0];
  if (name === undefined) return { protocol: String(number), addresses };
  if (body.length < 4) return { protocol: name, addresses };
  if (!name.startsWith("icmp"))
    return { protocol: name, addresses, ports: [body.readUInt16BE(0), body.readUInt16BE(2)] };
  const type = body.readUInt8(0);
  // As with ARP, the address that matters is the one that the sender claims.
  const claims = number === Protocol.icmpv6 && type === Icmpv6.neighbourAdvertisement && body.length >= 24;
  return { protocol: `${name}/${type}`, addresses: claims ? [addressAt(body, 8, 16), addresses[1]] : addresses };
}

function readIpv4(bytes: Buffer): Headers {
  const isLater = (bytes.readUInt16BE(6) & 0x1fff) !== 0;
  const body = bytes.subarray(isLater ? bytes.length : 4 * (bytes.readUInt8(0) & 0xf));
  return readTransport(bytes.readUInt8(9), body, [addressAt(bytes, 12, 4), addressAt(bytes, 16, 4)]);
}

function readIpv6(bytes: Buffer): Headers {
  let [next, body] = [bytes.readUInt8(6), bytes.subarray(40)];
  while (body.length >= 8 && (next === FRAGMENT || EXTENSIONS.includes(next))) {
    const fragment = body.readUInt16BE(2) >> 3 === 0 ? 8 : body.length;
    [next, body] = [body.readUInt8(0), body.subarray(next === FRAGMENT ? fragment : 8 * (body.readUInt8(1) + 1))];
  }
  return readTransport(next, body, [addressAt(bytes, 8, 16), addressAt(bytes, 24, 16)]);
}

function readHeaders(type: number, bytes: Buffer): Headers {
  if (type === EtherType.ipv4 && bytes.length >= 20) return readIpv4(bytes);
  if (type === EtherType.ipv6 && bytes.length >= 40) return readIpv6(bytes);
  if (type === EtherType.arp && bytes.length >= 28)
    return { protocol: "arp", addresses: [addressAt(bytes, 14, 4), addressAt(bytes, 24, 4)] };
  return { protocol: `ethertype 0x${type.toString(16).padStart(4, "0")}` };
}

export function readFrame(frame: Buffer): Packet | undefined {
  if (frame.length < 14) return undefined;
  let at = 12;
  while (VLAN_TAGS.includes(frame.readUInt16BE(at)) && at + 6 <= frame.length) at += 4;
  const { protocol, addresses, ports } = readHeaders(frame.readUInt16BE(at), frame.subarray(at + 2));
  const end = (macAt: number, side: 0 | 1): Packet["source"] => ({
    mac: frame.toString("hex", macAt, macAt + 6).replace(/..(?!$)/g, "$&:"),
    address: addresses?.[side] ?? "",
    port: ports?.[side] ?? null,
  });
  return { protocol, source: end(6, 0), destination: end(0, 1) };
}

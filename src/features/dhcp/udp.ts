// UDP in Ethernet, over IPv4 or IPv6.
import { EtherType, Protocol } from "../../ovs/openflow/flow.js";
import { uint } from "./tlv.js";

interface End {
  readonly mac: Buffer;
  /** 4 or 16 bytes. */
  readonly ip: Buffer;
  readonly port: number;
}

export interface Datagram {
  readonly from: End;
  readonly to: End;
  readonly payload: Buffer;
}

const [ETHERNET, IPV4, IPV6, UDP] = [14, 20, 40, 8];
const PRIORITY_TAG = 0x8100;
const HOPS = 64;

function checksum(bytes: Buffer): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += 256 * bytes.readUInt8(at) + (bytes[at + 1] ?? 0);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

function unwrap(ethertype: number, packet: Buffer): [from: Buffer, to: Buffer, udp: Buffer] | undefined {
  if (ethertype === EtherType.ipv6 && packet.length >= IPV6 && packet[6] === Protocol.udp)
    return [packet.subarray(8, 24), packet.subarray(24, IPV6), packet.subarray(IPV6)];
  if (ethertype !== EtherType.ipv4 || packet.length < IPV4 || packet[9] !== Protocol.udp) return undefined;
  const [length, isFragment] = [4 * (packet.readUInt8(0) & 0xf), (packet.readUInt16BE(6) & 0x3fff) !== 0];
  if (length < IPV4 || isFragment) return undefined;
  return [packet.subarray(12, 16), packet.subarray(16, IPV4), packet.subarray(length)];
}

/** No checksum is checked, because a guest with offloading has left it to the host. */
export function readDatagram(frame: Buffer): Datagram | undefined {
  if (frame.length < ETHERNET + 4) return undefined;
  const start = ETHERNET + (frame.readUInt16BE(12) === PRIORITY_TAG ? 4 : 0);
  const [from, to, udp] = unwrap(frame.readUInt16BE(start - 2), frame.subarray(start)) ?? [];
  if (!from || !to || !udp || udp.length < UDP || udp.readUInt16BE(4) > udp.length) return undefined;
  return {
    from: { mac: frame.subarray(6, 12), ip: from, port: udp.readUInt16BE(0) },
    to: { mac: frame.subarray(0, 6), ip: to, port: udp.readUInt16BE(2) },
    payload: udp.subarray(UDP, udp.readUInt16BE(4)),
  };
}

export function writeDatagram({ from, to, payload }: Datagram): Buffer {
  const length = UDP + payload.length;
  const udp = Buffer.concat([uint(2, from.port, to.port, length, 0), payload]);
  udp.writeUInt16BE(checksum(Buffer.concat([from.ip, to.ip, uint(2, Protocol.udp, length), udp])) || 0xffff, 6);
  const isV4 = from.ip.length === 4;
  const fields = isV4
    ? uint(2, 0x4500, IPV4 + length, 0, 0, 256 * HOPS + Protocol.udp, 0)
    : uint(2, 0x6000, 0, length, 256 * Protocol.udp + HOPS);
  const header = Buffer.concat([fields, from.ip, to.ip]);
  if (isV4) header.writeUInt16BE(checksum(header), 10);
  return Buffer.concat([to.mac, from.mac, uint(2, isV4 ? EtherType.ipv4 : EtherType.ipv6), header, udp]);
}

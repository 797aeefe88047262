// A frame's headers in the notation of the Python agent's log, which is os-ken's: fields in alphabetical order.
// No payload is shown. It is the tenant's data, and its text could pass for a field of the line.
import ipaddr from "ipaddr.js";
import { EtherType, Protocol } from "../../ovs/openflow/flow.js";

/** Throws a RangeError if the header is cut short. */
type Reader = (bytes: Buffer) => { readonly text: string; readonly next?: Reader; readonly at?: number };

function show(name: string, fields: Record<string, number | string>): string {
  const sorted = Object.entries(fields).sort(([a], [b]) => (a < b ? -1 : 1));
  return `${name}(${sorted.map(([field, value]) => `${field}=${value}`).join(",")})`;
}

function slice(bytes: Buffer, at: number, length: number): Buffer {
  if (at + length > bytes.length) throw new RangeError("the header is cut short");
  return bytes.subarray(at, at + length);
}

const mac = (bytes: Buffer, at: number): string =>
  `'${slice(bytes, at, 6)
    .toString("hex")
    .replace(/..(?!$)/g, "$&:")}'`;
const ip = (bytes: Buffer, at: number, length: number): string =>
  `'${ipaddr.fromByteArray([...slice(bytes, at, length)]).toString()}'`;
const escaped = (bytes: Buffer): string => `b'${bytes.toString("hex").replace(/../g, "\\x$&")}'`;
const portsOf = (bytes: Buffer): Record<string, number> => ({
  src_port: bytes.readUInt16BE(0),
  dst_port: bytes.readUInt16BE(2),
});

function tcpOption(kind: number, value: Buffer): string {
  const head = { kind, length: value.length + 2 };
  if (kind === 2 && value.length === 2)
    return show("TCPOptionMaximumSegmentSize", { ...head, max_seg_size: value.readUInt16BE() });
  if (kind === 3 && value.length === 1) return show("TCPOptionWindowScale", { ...head, shift_cnt: value.readUInt8() });
  if (kind === 4) return show("TCPOptionSACKPermitted", head);
  if (kind === 8 && value.length === 8)
    return show("TCPOptionTimestamps", { ...head, ts_val: value.readUInt32BE(), ts_ecr: value.readUInt32BE(4) });
  return show("TCPOptionUnknown", { ...head, value: escaped(value) });
}

function tcpOptions(bytes: Buffer): string {
  const options: string[] = [];
  for (let at = 0; at < bytes.length;) {
    const kind = bytes.readUInt8(at);
    const length = kind < 2 ? 1 : Math.max(bytes[at + 1] ?? 0, 2);
    if (kind >= 2) options.push(tcpOption(kind, bytes.subarray(at + 2, at + length)));
    else options.push(show(kind === 0 ? "TCPOptionEndOfOptionList" : "TCPOptionNoOperation", { kind, length }));
    at += length;
  }
  return options.length > 0 ? `[${options.join(", ")}]` : "None";
}

const tcp: Reader = (bytes) => ({
  text: show("tcp", {
    ...portsOf(bytes),
    seq: bytes.readUInt32BE(4),
    ack: bytes.readUInt32BE(8),
    offset: bytes.readUInt8(12) >> 4,
    bits: bytes.readUInt8(13) & 0x3f,
    window_size: bytes.readUInt16BE(14),
    csum: bytes.readUInt16BE(16),
    urgent: bytes.readUInt16BE(18),
    option: tcpOptions(bytes.subarray(20, 4 * (bytes.readUInt8(12) >> 4))),
  }),
});

const udp: Reader = (bytes) => ({
  text: show("udp", { ...portsOf(bytes), total_length: bytes.readUInt16BE(4), csum: bytes.readUInt16BE(6) }),
});

const sctp: Reader = (bytes) => ({
  text: show("sctp", { ...portsOf(bytes), vtag: bytes.readUInt32BE(4), csum: bytes.readUInt32BE(8), chunks: "[]" }),
});

function icmp(name: string, typeField: string, echoes: readonly number[]): Reader {
  return (bytes) => {
    const type = bytes.readUInt8(0);
    const data = echoes.includes(type)
      ? show("echo", { id: bytes.readUInt16BE(4), seq: bytes.readUInt16BE(6), data: "None" })
      : "None";
    return { text: show(name, { [typeField]: type, code: bytes.readUInt8(1), csum: bytes.readUInt16BE(2), data }) };
  };
}

/** Hop-by-hop options, routing and destination options. */
const ipv6Extension: Reader = (bytes) => ({
  text: "",
  next: PROTOCOLS.get(bytes.readUInt8(0)),
  at: 8 + 8 * bytes.readUInt8(1),
});

const ipv6Fragment: Reader = (bytes) => ({
  text: "",
  next: bytes.readUInt16BE(2) >> 3 === 0 ? PROTOCOLS.get(bytes.readUInt8(0)) : undefined,
  at: 8,
});

const PROTOCOLS = new Map<number, Reader>([
  [Protocol.tcp, tcp],
  [Protocol.udp, udp],
  [Protocol.sctp, sctp],
  [Protocol.icmp, icmp("icmp", "type", [0, 8])],
  [Protocol.icmpv6, icmp("icmpv6", "type_", [128, 129])],
  ...[0, 43, 60].map((header) => [header, ipv6Extension] as const),
  [44, ipv6Fragment],
]);

const ipv4: Reader = (bytes) => {
  const [words, offset, proto] = [bytes.readUInt8(0) & 0xf, bytes.readUInt16BE(6) & 0x1fff, bytes.readUInt8(9)];
  const text = show("ipv4", {
    version: bytes.readUInt8(0) >> 4,
    header_length: words,
    tos: bytes.readUInt8(1),
    total_length: bytes.readUInt16BE(2),
    identification: bytes.readUInt16BE(4),
    flags: bytes.readUInt8(6) >> 5,
    offset,
    ttl: bytes.readUInt8(8),
    proto,
    csum: bytes.readUInt16BE(10),
    src: ip(bytes, 12, 4),
    dst: ip(bytes, 16, 4),
    option: words > 5 ? escaped(bytes.subarray(20, 4 * words)) : "None",
  });
  return { text, next: offset === 0 && words >= 5 ? PROTOCOLS.get(proto) : undefined, at: 4 * words };
};

const ipv6: Reader = (bytes) => {
  const [first, nxt] = [bytes.readUInt32BE(0), bytes.readUInt8(6)];
  const text = show("ipv6", {
    version: first >>> 28,
    traffic_class: (first >>> 20) & 0xff,
    flow_label: first & 0xfffff,
    payload_length: bytes.readUInt16BE(4),
    nxt,
    hop_limit: bytes.readUInt8(7),
    src: ip(bytes, 8, 16),
    dst: ip(bytes, 24, 16),
    ext_hdrs: "[]",
  });
  return { text, next: PROTOCOLS.get(nxt), at: 40 };
};

const arp: Reader = (bytes) => ({
  text: show("arp", {
    ...{ hwtype: bytes.readUInt16BE(0), proto: bytes.readUInt16BE(2), opcode: bytes.readUInt16BE(6) },
    ...{ hlen: bytes.readUInt8(4), plen: bytes.readUInt8(5) },
    ...{ src_mac: mac(bytes, 8), src_ip: ip(bytes, 14, 4), dst_mac: mac(bytes, 18), dst_ip: ip(bytes, 24, 4) },
  }),
});

const vlan: Reader = (bytes) => {
  const [tci, ethertype] = [bytes.readUInt16BE(0), bytes.readUInt16BE(2)];
  const text = show("vlan", { pcp: tci >> 13, cfi: (tci >> 12) & 1, vid: tci & 0xfff, ethertype });
  return { text, next: ETHERTYPES.get(ethertype), at: 4 };
};

const ETHERTYPES = new Map<number, Reader>([
  [EtherType.ipv4, ipv4],
  [EtherType.ipv6, ipv6],
  [EtherType.arp, arp],
  [0x8100, vlan],
]);

const ethernet: Reader = (bytes) => {
  const ethertype = bytes.readUInt16BE(12);
  const text = show("ethernet", { dst: mac(bytes, 0), src: mac(bytes, 6), ethertype });
  return { text, next: ETHERTYPES.get(ethertype), at: 14 };
};

/** Shows the headers that are whole. */
export function renderFrame(frame: Buffer): string {
  const headers: string[] = [];
  try {
    for (let [read, rest]: [Reader | undefined, Buffer] = [ethernet, frame]; read;) {
      const { text, next, at }: ReturnType<Reader> = read(rest);
      if (text !== "") headers.push(text);
      [read, rest] = [next, rest.subarray(at)];
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
  }
  return headers.join(", ");
}

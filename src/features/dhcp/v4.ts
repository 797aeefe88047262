// Answers a DHCPv4 client, as RFC 2131 has it. Neutron gives out the addresses, so nothing is recorded.
import type { Lease, Leases } from "./lease.js";
import { decodeV4, encodeV4, uint } from "./tlv.js";
import type { Datagram } from "./udp.js";

export const V4 = {
  netmask: 1,
  router: 3,
  dns: 6,
  hostName: 12,
  domain: 15,
  mtu: 26,
  broadcast: 28,
  requestedAddress: 50,
  leaseTime: 51,
  type: 53,
  serverId: 54,
  renewalTime: 58,
  rebindingTime: 59,
  bootFile: 67,
  routes: 121,
} as const;

const Type = { discover: 1, offer: 2, request: 3, ack: 5, nak: 6, inform: 8 } as const;
/** Where the fields of a message start. */
const At = { xid: 4, secs: 8, flags: 10, ciaddr: 12, yiaddr: 16, siaddr: 20, chaddr: 28, sname: 44, file: 108 };
const [COOKIE_AT, OPTIONS_AT] = [236, 240];
const COOKIE = 0x63825363;
/** The operation, and then the type and length of an Ethernet address. */
const [REQUEST, REPLY] = [uint(1, 1, 1, 6), uint(1, 2, 1, 6)];
/** BOOTP's size, below which some clients drop a message. */
const SHORTEST = 300;
const [NOWHERE, EVERYWHERE] = [Buffer.alloc(4), Buffer.alloc(6, 0xff)];

function choose(options: Map<number, Buffer>, ciaddr: Buffer, { all }: Leases): [type: number, Lease] | undefined {
  const asked = options.get(V4.requestedAddress) ?? ciaddr;
  const held = all.find(({ address }) => address.equals(asked));
  switch (options.get(V4.type)?.[0]) {
    case Type.discover:
      return [Type.offer, held ?? all[0]];
    case Type.request:
      return held ? [Type.ack, held] : [Type.nak, all[0]];
    case Type.inform:
      return [Type.ack, held ?? all[0]];
    default:
      return undefined;
  }
}

/** The server that a request names is not compared, so a guest keeps a lease that a DHCP agent gave it. */
export function answerV4({ from, to, payload }: Datagram, leases: Leases): Datagram | undefined {
  if (payload.length < OPTIONS_AT || payload.readUInt32BE(COOKIE_AT) !== COOKIE) return undefined;
  const asked = decodeV4(payload.subarray(OPTIONS_AT));
  if (!asked || !payload.subarray(0, REQUEST.length).equals(REQUEST)) return undefined;
  const ciaddr = payload.subarray(At.ciaddr, At.yiaddr);
  const [type, lease] = choose(asked, ciaddr, leases) ?? [];
  const options = lease && decodeV4(lease.options);
  const server = options?.get(V4.serverId);
  if (!type || !options || server?.length !== 4) return undefined;

  const [refuses, informs] = [type === Type.nak, asked.get(V4.type)?.[0] === Type.inform];
  if (informs) for (const code of [V4.leaseTime, V4.renewalTime, V4.rebindingTime]) options.delete(code);
  const head = Buffer.alloc(OPTIONS_AT);
  REPLY.copy(head);
  payload.copy(head, At.xid, At.xid, At.secs);
  payload.copy(head, At.flags, At.flags, type === Type.ack ? At.yiaddr : At.ciaddr);
  payload.copy(head, At.chaddr, At.chaddr, At.sname);
  head.writeUInt32BE(COOKIE, COOKIE_AT);
  if (!refuses) {
    if (!informs) lease.address.copy(head, At.yiaddr);
    (leases.nextServer ?? server).copy(head, At.siaddr);
    const file = options.get(V4.bootFile);
    if (file && file.length < COOKIE_AT - At.file) file.copy(head, At.file);
  }
  const rest = encodeV4([[V4.type, uint(1, type)], ...(refuses ? [[V4.serverId, server] as const] : options)]);
  const message = Buffer.concat([head, rest, uint(1, 255)], Math.max(OPTIONS_AT + rest.length + 1, SHORTEST));

  const hasAddress = !refuses && !ciaddr.equals(NOWHERE);
  const wantsBroadcast = !hasAddress && payload.readUInt8(At.flags) >= 0x80;
  return {
    from: { mac: leases.serverMac, ip: server, port: to.port },
    to: {
      mac: wantsBroadcast ? EVERYWHERE : from.mac,
      ip: hasAddress ? ciaddr : EVERYWHERE.subarray(0, 4),
      port: from.port,
    },
    payload: message,
  };
}

// Answers a DHCPv6 client, as RFC 8415 has it.
import { linkLocal, parseMac } from "../../model/values.js";
import type { Lease, Leases } from "./lease.js";
import { decodeV6, encodeIps, encodeV6, uint, valuesOf, type Option } from "./tlv.js";
import type { Datagram } from "./udp.js";

export const V6 = { clientId: 1, serverId: 2, iaNa: 3, address: 5, status: 13, dns: 23, search: 24, fqdn: 39 } as const;

const Type = {
  ...{ solicit: 1, advertise: 2, request: 3, confirm: 4, renew: 5, rebind: 6 },
  ...{ reply: 7, release: 8, decline: 9, informationRequest: 11 },
} as const;
const Status = { success: 0, notOnLink: 4 } as const;
const [HEADER, IA_HEADER, ADDRESS] = [4, 12, 16];
const LONGEST_DUID = 130;
/** Of the addresses in a request that the port does not have. It bounds the size of the answer. */
const MOST_WITHDRAWN = 4;

const status = (code: number): Option => [V6.status, uint(2, code)];
const addressOption = (address: Buffer, seconds: number): Option => [
  V6.address,
  Buffer.concat([address, uint(4, seconds, seconds)]),
];

function addressesIn(iaNa: Buffer): Buffer[] {
  const inner = valuesOf(decodeV6(iaNa.subarray(IA_HEADER)) ?? [], V6.address);
  return inner.filter(({ length }) => length >= ADDRESS).map((value) => value.subarray(0, ADDRESS));
}

function leaseOptions(type: number, iaNa: Buffer | undefined, leases: Leases): Option[] | undefined {
  const { all, times: [renewal, rebinding, expiry] = [0, 0, 0] } = leases;
  const held = iaNa ? addressesIn(iaNa) : [];
  const isHeld = ({ address }: Lease): boolean => held.some((each) => each.equals(address));
  const stale = held.filter((each) => !all.some(({ address }) => address.equals(each)));
  const lease = all.find(isHeld) ?? all[0];
  const settings = decodeV6(lease.options) ?? [];
  switch (type) {
    case Type.solicit:
    case Type.request:
    case Type.renew:
    case Type.rebind: {
      if (!iaNa) return undefined;
      const withdrawn = type === Type.renew || type === Type.rebind ? stale.slice(0, MOST_WITHDRAWN) : [];
      const addresses = [addressOption(lease.address, expiry), ...withdrawn.map((each) => addressOption(each, 0))];
      const association = Buffer.concat([iaNa.subarray(0, 4), uint(4, renewal, rebinding), encodeV6(addresses)]);
      return [[V6.iaNa, association], ...settings];
    }
    case Type.confirm:
      return held.length > 0 ? [status(stale.length > 0 ? Status.notOnLink : Status.success)] : undefined;
    case Type.release:
    case Type.decline:
      return [status(Status.success)];
    case Type.informationRequest:
      return settings.filter(([code]) => code !== V6.fqdn);
    default:
      return undefined;
  }
}

export function answerV6({ from, to, payload }: Datagram, leases: Leases): Datagram | undefined {
  const [type, asked] = [payload[0], decodeV6(payload.subarray(HEADER))];
  const mac = parseMac(leases.serverMac.toString("hex"));
  if (type === undefined || payload.length < HEADER || !asked || !mac) return undefined;
  const duidOf = (code: number): Buffer | undefined => valuesOf(asked, code).find((id) => id.length <= LONGEST_DUID);
  const client = duidOf(V6.clientId);
  const iaNa = valuesOf(asked, V6.iaNa).find(({ length }) => length >= IA_HEADER);
  const options = leaseOptions(type, iaNa, leases);
  if (!options || (!client && type !== Type.informationRequest)) return undefined;
  // The Python agent's identifier has the time in it, so each guest knows another. We answer to whichever is named.
  const server = duidOf(V6.serverId) ?? Buffer.concat([uint(2, 1, 1, 0, 0), leases.serverMac]);
  const ids: Option[] = [...(client ? [[V6.clientId, client] as const] : []), [V6.serverId, server]];
  const head = [uint(1, type === Type.solicit ? Type.advertise : Type.reply), payload.subarray(1, HEADER)];
  return {
    from: { mac: leases.serverMac, ip: encodeIps(linkLocal(mac)), port: to.port },
    to: from,
    payload: Buffer.concat([...head, encodeV6([...ids, ...options])]),
  };
}

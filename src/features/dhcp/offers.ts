// What one port is offered: the Python agent's options, and then the port's own.
import type { DhcpOption } from "../../model/objects.js";
import type { LeftOut } from "../../model/resources.js";
import { bytesOf, familyOf, hostCidr, literal, parseCidr, parseIp } from "../../model/values.js";
import type { Family, Ip } from "../../model/values.js";
import { encodeExtraOption, NEXT_SERVER } from "./extra-options.js";
import type { Lease, Leases } from "./lease.js";
import { FOREVER, type DhcpSettings } from "./options.js";
import type { Subnet } from "./subnets.js";
import { encodeIps, encodeMac, encodeName, encodeRoute, encodeV4, encodeV6, splitCidr, uint } from "./tlv.js";
import { V4 } from "./v4.js";
import { V6 } from "./v6.js";

interface Address {
  readonly ip: Ip;
  readonly subnet: Subnet;
}

/** All that a port's offers depend on. */
export interface Client {
  readonly addresses: readonly Address[];
  readonly mtu: number | undefined;
  readonly extra: readonly DhcpOption[];
}

type Options = Map<number, Buffer>;

const METADATA = literal(parseIp, "169.254.169.254");
const DEFAULT_ROUTE = literal(parseCidr, "0.0.0.0/0");
/** Each address takes a copy of the options, and all must fit in one flow. */
const MOST_ADDRESSES = 4;
/** What an answer needs besides the options of its lease. */
const OVERHEAD = { 4: 272, 6: 480 } as const;
const [SMALLEST_MTU, LARGEST_MTU] = [{ 4: 576, 6: 1280 }, 1500];

function optionsOf(all: readonly (readonly [number, Buffer | undefined])[]): Options {
  return new Map(all.flatMap(([code, value]) => (value?.length ? [[code, value] as const] : [])));
}

function hostNameOf(ip: Ip, domain: string | undefined): string {
  return `host-${ip.replace(/[.:]/g, "-")}${domain ? `.${domain}` : ""}`;
}

/** A client that is given routes ignores the router option, so they must include the default route. */
function routesOf({ gateway, routes }: Subnet): Buffer {
  const own = routes.filter(({ destination, nexthop }) => familyOf(destination) === 4 && familyOf(nexthop) === 4);
  const usual = [DEFAULT_ROUTE, hostCidr(METADATA)].flatMap((destination) =>
    gateway && !own.some((route) => route.destination === destination) ? { destination, nexthop: gateway } : [],
  );
  return Buffer.concat([...usual, ...own].map(({ destination, nexthop }) => encodeRoute(destination, nexthop)));
}

function optionsV4({ ip, subnet }: Address, mtu: number | undefined, settings: DhcpSettings): Options {
  const { domain, leaseSeconds, renewalSeconds, rebindingSeconds } = settings;
  const [network, length] = splitCidr(subnet.cidr);
  const netmask = uint(4, 2 ** 32 - 2 ** Math.max(32 - length, 0));
  return optionsOf([
    [V4.serverId, encodeIps(subnet.gateway ?? METADATA)],
    [V4.leaseTime, uint(4, leaseSeconds)],
    [V4.renewalTime, renewalSeconds > 0 ? uint(4, renewalSeconds) : undefined],
    [V4.rebindingTime, rebindingSeconds > 0 ? uint(4, rebindingSeconds) : undefined],
    [V4.netmask, netmask],
    [V4.broadcast, Buffer.from(bytesOf(network).map((byte, i) => byte | (0xff ^ (netmask[i] ?? 0))))],
    [V4.dns, encodeIps(...subnet.nameservers.filter((server) => familyOf(server) === 4))],
    [V4.domain, Buffer.from(domain ?? "")],
    [V4.router, subnet.gateway && encodeIps(subnet.gateway)],
    [V4.routes, routesOf(subnet)],
    [V4.mtu, mtu !== undefined && mtu > 0 && mtu <= 0xffff ? uint(2, mtu) : undefined],
    [V4.hostName, Buffer.from(hostNameOf(ip, domain))],
  ]);
}

function optionsV6({ ip, subnet: { nameservers, gateway } }: Address, { domain }: DhcpSettings): Options {
  const own = nameservers.filter((server) => familyOf(server) === 6);
  const name = encodeName(hostNameOf(ip, domain));
  // These flags tell the client to leave DNS to the server.
  const flags = uint(1, 3);
  return optionsOf([
    [V6.dns, encodeIps(...(own.length > 0 || !gateway ? own : [gateway]))],
    [V6.search, domain ? encodeName(domain) : undefined],
    [V6.fqdn, name && Buffer.concat([flags, name])],
  ]);
}

function timesOf({ leaseSeconds, renewalSeconds, rebindingSeconds }: DhcpSettings): Leases["times"] {
  const part = (share: number): number => (leaseSeconds === FOREVER ? FOREVER : Math.floor(leaseSeconds * share));
  const renewal = renewalSeconds || Math.min(part(1 / 2), rebindingSeconds || FOREVER);
  return [renewal, Math.max(rebindingSeconds || part(7 / 8), renewal), leaseSeconds];
}

/** Nothing, if the port has no address of this family in a subnet with DHCP. */
export function leasesOf(
  client: Client,
  family: Family,
  settings: DhcpSettings,
  leftOut: LeftOut[],
): Leases | undefined {
  const encode = family === 4 ? encodeV4 : encodeV6;
  const room = Math.min(Math.max(client.mtu ?? LARGEST_MTU, SMALLEST_MTU[family]), LARGEST_MTU) - OVERHEAD[family];
  let nextServer: Buffer | undefined;
  const leaseOf = (address: Address): Lease => {
    let options = family === 4 ? optionsV4(address, client.mtu, settings) : optionsV6(address, settings);
    for (const { name, value } of client.extra.filter((each) => each.family === family)) {
      const what = `the DHCP option ${JSON.stringify(name.slice(0, 64))}`;
      const option = encodeExtraOption(name, value, family);
      if (typeof option === "string") leftOut.push({ what, reason: option });
      else if (family === 4 && option[0] === NEXT_SERVER) nextServer = option[1].length > 0 ? option[1] : undefined;
      else {
        const changed = optionsOf([...new Map(options).set(...option)]);
        if (option[1].length > room || encode(changed).length > room)
          leftOut.push({ what, reason: "the answer has no room for it" });
        else options = changed;
      }
    }
    return { address: encodeIps(address.ip), options: encode(options) };
  };
  const usable = client.addresses.filter(({ ip, subnet }) =>
    [ip, subnet.cidr, subnet.gateway ?? ip].every((each) => familyOf(each) === family),
  );
  const [first, ...rest] = usable.slice(0, MOST_ADDRESSES).map(leaseOf);
  const times = family === 6 ? timesOf(settings) : undefined;
  return first && { serverMac: encodeMac(settings.serverMac), all: [first, ...rest], nextServer, times };
}

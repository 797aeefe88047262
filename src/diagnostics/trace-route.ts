// Who the other end of a traced packet is, and which router of this host lies between.
import type { Snapshot } from "../agent/snapshot.js";
import type { PortState } from "../ports/state.js";
import { lastGood } from "../model/resources.js";
import { familyOf, hostCidr, parseMac, type Family, type Ip, type Mac } from "../model/values.js";

export const ROUTER_OWNERS = [
  "network:router_interface",
  "network:router_interface_distributed",
  "network:ha_router_replicated_interface",
];

/** One end of a stretch without a router in it. */
export interface Stop {
  readonly mac: string;
  /** Absent beyond the uplink. */
  readonly port?: PortState;
}

/** From the port outwards: the router's port on its subnet, and the way on if this host knows it. */
export interface Route {
  readonly gateway: Stop;
  readonly onward?: readonly [Stop, Stop];
}

export function identityOf({ config, answer, vif }: PortState): { mac?: Mac; addresses: Ip[]; networkId?: string } {
  const port = config ?? lastGood(answer);
  return {
    mac: port?.mac ?? parseMac(vif.interface.externalIds["attached-mac"] ?? ""),
    addresses: port?.fixedIps.map(({ ip }) => ip) ?? [],
    networkId: port?.networkId,
  };
}

/** Another port of the same network on this host. */
export function neighbourOf(snapshot: Snapshot, port: PortState, addressOrMac: Ip | Mac): Stop | undefined {
  const own = identityOf(port).networkId;
  for (const other of snapshot.ports) {
    const { networkId, addresses, mac } = identityOf(other);
    if (other === port || networkId === undefined || networkId !== own || mac === undefined) continue;
    if ([mac, ...addresses].includes(addressOrMac)) return { mac, port: other };
  }
  return undefined;
}

/** Another port of the network on this host that lists the address as a pair, as the holder of a VIP does. */
function pairHolderOf({ ports }: Snapshot, port: PortState, address: Ip): Stop | undefined {
  for (const other of ports) {
    const pairs =
      other !== port && other.config?.networkId === port.config?.networkId ? other.config?.addressPairs : [];
    const pair = pairs?.find(({ cidr }) => cidr === hostCidr(address));
    if (pair) return { mac: pair.mac, port: other };
  }
  return undefined;
}

/** Who has this address on the port's network, on this host or in l2population's table. */
export function onLink(snapshot: Snapshot, port: PortState, address: Ip): Stop | undefined {
  const { config } = port;
  const [mac] = config ? snapshot.tracers.flatMap((tracer) => tracer.remoteMacOf?.(config, address) ?? []) : [];
  return neighbourOf(snapshot, port, address) ?? (mac && { mac }) ?? pairHolderOf(snapshot, port, address);
}

export function isRouterPort({ config }: PortState): boolean {
  return config?.role === "bound" && ROUTER_OWNERS.includes(config.deviceOwner);
}

function routerPorts({ ports }: Snapshot, family: Family): (Required<Stop> & { routerId?: string })[] {
  return ports.flatMap((port) => {
    const { config } = port;
    if (!config || !isRouterPort(port)) return [];
    const serves = config.fixedIps.some(({ ip }) => familyOf(ip) === family);
    return serves ? { mac: config.mac, port, routerId: lastGood(port.answer)?.deviceId } : [];
  });
}

/** Prefers a router that has the peer on another of its networks. Tenants' addresses overlap, so no other port counts. */
export function routeTo(snapshot: Snapshot, port: PortState, peer: Ip): Route | undefined {
  const ports = routerPorts(snapshot, familyOf(peer));
  const subnets = port.config?.fixedIps.map(({ subnetId }) => subnetId) ?? [];
  const routes = ports
    .filter((stop) => stop.port !== port && stop.port.config?.fixedIps.some((it) => subnets.includes(it.subnetId)))
    .map((gateway): Route => {
      for (const exit of ports) {
        if (exit === gateway || !exit.routerId || exit.routerId !== gateway.routerId) continue;
        const far = onLink(snapshot, exit.port, peer);
        if (far) return { gateway, onward: [exit, far] };
      }
      return { gateway };
    });
  return routes.find(({ onward }) => onward) ?? routes[0];
}

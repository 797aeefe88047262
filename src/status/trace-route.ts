// Who the other end of a traced packet is, and which router of this host lies between.
import type { Agent } from "../agent/agent.js";
import type { Plug } from "../agent/readiness.js";
import { lastGood } from "../model/cloud.js";
import { isTunnel, tunnelKey } from "../model/host.js";
import { familyOf, parseMac, type Family, type Ip, type Mac } from "../model/values.js";

const ROUTER_PORT = /^network:(router_interface(_distributed)?|ha_router_replicated_interface)$/;

/** One end of a stretch without a router in it. */
export interface Stop {
  readonly mac: string;
  /** Absent beyond the uplink. */
  readonly plug?: Plug;
}

/** From the port outwards: the router's port on its subnet, and the way on if this host knows it. */
export interface Route {
  readonly gateway: Stop;
  readonly onward?: readonly [Stop, Stop];
}

export function identityOf({ wiring, answer, vif }: Plug): { mac?: Mac; addresses: Ip[]; networkId?: string } {
  const port = wiring ?? lastGood(answer);
  return {
    mac: port?.mac ?? parseMac(vif.interface.externalIds["attached-mac"] ?? ""),
    addresses: port?.fixedIps.map(({ ip }) => ip) ?? [],
    networkId: port?.networkId,
  };
}

/** Another port of the same network on this host. */
export function neighbourOf(agent: Agent, plug: Plug, addressOrMac: Ip | Mac): Stop | undefined {
  const own = identityOf(plug).networkId;
  for (const other of agent.planner.plugs) {
    const { networkId, addresses, mac } = identityOf(other);
    if (other === plug || networkId === undefined || networkId !== own || mac === undefined) continue;
    if ([mac, ...addresses].includes(addressOrMac)) return { mac, plug: other };
  }
  return undefined;
}

/** Who has this address on the port's network, here or by l2population's word. */
export function onLink(agent: Agent, plug: Plug, address: Ip): Stop | undefined {
  const { wiring } = plug;
  const table = wiring && isTunnel(wiring.segment) && agent.reconciler.host?.remotes.get(tunnelKey(wiring.segment));
  const remote = [...(table ? table.values() : [])].flatMap(({ entries }) => entries).find(({ ip }) => ip === address);
  return neighbourOf(agent, plug, address) ?? (remote && { mac: remote.mac });
}

export function isRouterPort({ wiring }: Plug): boolean {
  return wiring?.role === "bound" && ROUTER_PORT.test(wiring.deviceOwner);
}

function routerPorts({ planner }: Agent, family: Family): (Required<Stop> & { routerId?: string })[] {
  return planner.plugs.flatMap((plug) => {
    const { wiring } = plug;
    if (!wiring || !isRouterPort(plug)) return [];
    const serves = wiring.fixedIps.some(({ ip }) => familyOf(ip) === family);
    return serves ? { mac: wiring.mac, plug, routerId: lastGood(plug.answer)?.deviceId } : [];
  });
}

/** Prefers a router that has the peer on another of its networks. Tenants' addresses overlap, so no other port counts. */
export function routeTo(agent: Agent, plug: Plug, peer: Ip): Route | undefined {
  const ports = routerPorts(agent, familyOf(peer));
  const subnets = plug.wiring?.fixedIps.map(({ subnetId }) => subnetId) ?? [];
  const routes = ports
    .filter((port) => port.plug !== plug && port.plug.wiring?.fixedIps.some((it) => subnets.includes(it.subnetId)))
    .map((gateway): Route => {
      for (const exit of ports) {
        if (exit === gateway || !exit.routerId || exit.routerId !== gateway.routerId) continue;
        const far = onLink(agent, exit.plug, peer);
        if (far) return { gateway, onward: [exit, far] };
      }
      return { gateway };
    });
  return routes.find(({ onward }) => onward) ?? routes[0];
}

// What loses packets after the switch has let them out: uplinks, the underlay and routes. holdfast cannot repair these.
import dgram from "node:dgram";
import { once } from "node:events";
import { networkInterfaces } from "node:os";
import type { Snapshot } from "../agent/snapshot.js";
import type { Trouble, TunnelPeer } from "../control/shapes.js";
import type { BridgeRow, InterfaceRow, SwitchView } from "../model/switch.js";
import { familyOf, parseIp, type Ip } from "../model/values.js";
import { physicalPatch } from "../pipeline/patches.js";
import { codeOf, unlessSystemError } from "../util/errors.js";

/** The last two are what a blackhole route and a prohibiting one answer. */
const NO_ROUTE: readonly unknown[] = ["ENETUNREACH", "EHOSTUNREACH", "EINVAL", "EACCES"];

/** ovs-vswitchd shows an internal port as down once it is in another namespace, as a router's is. */
export function isDown({ type, linkState }: InterfaceRow): boolean {
  return linkState === "down" && type !== "internal";
}

/** Completes "BRIDGE has no working uplink: ...". A bond works while one member does. */
function whyNoUplink({ name, ports }: BridgeRow): string | undefined {
  const uplinks = [...ports.values()]
    .flatMap(({ interfaces }) => interfaces)
    .filter((each) => each.type !== "internal" && each.name !== physicalPatch(name).outer);
  if (uplinks.some((each) => each.ofport !== undefined && !isDown(each))) return undefined;
  const faults = uplinks.map((each) =>
    isDown(each) ? `the link of ${each.name} is down` : `${each.name} cannot be opened`,
  );
  return faults.join(", ") || "no NIC is on the bridge";
}

function uplinkTroubles({ settings }: Snapshot, view: SwitchView): Trouble[] {
  return [...settings.bridges.mappings].flatMap(([physnet, name]) => {
    const bridge = view.bridges.get(name);
    const why = bridge && !settings.bridges.hostOnly?.includes(name) && whyNoUplink(bridge);
    return why ? { kind: "uplink", subject: name, reason: `${name} (${physnet}) has no working uplink: ${why}` } : [];
  });
}

function underlayTroubles(view: SwitchView, localIp: Ip): Trouble[] {
  // Node.js lists only the devices that are up and have a carrier.
  const devices = unlessSystemError(networkInterfaces);
  if (!devices) return [];
  const device = Object.keys(devices).find((name) =>
    devices[name]?.some(({ address }) => parseIp(address) === localIp),
  );
  const bridge = device === undefined ? undefined : [...view.bridges.values()].find(({ ports }) => ports.has(device));
  const why = bridge && whyNoUplink(bridge);
  const trouble = (reason: string): Trouble[] => [{ kind: "underlay", subject: localIp, reason }];
  if (device === undefined) return trouble(`the tunnel endpoint ${localIp} is on no device whose link is up`);
  return why ? trouble(`the tunnel endpoint ${localIp} is on ${bridge.name}, which has no working uplink: ${why}`) : [];
}

/** Connecting a UDP socket sends nothing. It makes the kernel choose a route, by the same rules as for a tunnel. */
async function unrouted(localIp: Ip, peers: readonly string[]): Promise<string[]> {
  const socket = dgram.createSocket(familyOf(localIp) === 4 ? "udp4" : "udp6");
  const failure = (event: string): Promise<unknown> => once(socket, event).then(() => undefined, codeOf);
  const found: string[] = [];
  try {
    socket.bind(0, localIp);
    if (await failure("listening")) return [];
    for (const peer of peers) {
      socket.connect(9, peer);
      const code = await failure("connect");
      if (code === undefined) socket.disconnect();
      else if (NO_ROUTE.includes(code)) found.push(peer);
    }
    return found;
  } finally {
    socket.close();
  }
}

export function tunnelPeersOf({ tracers, view }: Snapshot): TunnelPeer[] {
  return view ? tracers.flatMap((tracer) => tracer.peersOf?.(view) ?? []) : [];
}

export async function findTroubles(snapshot: Snapshot): Promise<Trouble[]> {
  const { view, settings } = snapshot;
  if (!view) return [];
  const localIp = settings.tunnels?.localIp;
  if (localIp === undefined) return uplinkTroubles(snapshot, view);
  const peers = [...new Set(tunnelPeersOf(snapshot).map(({ address }) => address))];
  const routes = (peers.length > 0 ? await unrouted(localIp, peers) : []).map((peer): Trouble => {
    return { kind: "route", subject: peer, reason: `there is no route from ${localIp} to the tunnel peer ${peer}` };
  });
  return [...uplinkTroubles(snapshot, view), ...underlayTroubles(view, localIp), ...routes];
}

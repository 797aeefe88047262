// Where a packet that the flows allow is still lost: at a device, an uplink or the underlay.
import type { Snapshot } from "../agent/snapshot.js";
import type { TraceStep, Trouble } from "../control/shapes.js";
import { isTunnel, type PortConfig } from "../model/host.js";
import { covers, groupMacOf, linkLocal, parseIp } from "../model/values.js";
import { patchFor } from "../pipeline/patches.js";
import type { PortState } from "../ports/state.js";
import type { Leg } from "./trace-packet.js";
import { isDown, tunnelPeersOf } from "./troubles.js";

function lossAtDevice({ tracers, view }: Snapshot, port: PortState | undefined): string | undefined {
  if (!port || !view) return undefined;
  const [{ vif } = port] = tracers.flatMap((tracer) => tracer.entryOf?.(port.vif, view) ?? []);
  return isDown(vif.interface)
    ? `the link of ${vif.row.name}, the device of port ${port.vif.claim}, is down`
    : undefined;
}

function lossAtUplink(
  snapshot: Snapshot,
  { segment }: PortConfig,
  steps: readonly TraceStep[],
  troubles: readonly Trouble[],
): string | undefined {
  const { settings, view } = snapshot;
  const reasonFor = (subject: string | undefined): string | undefined =>
    troubles.find((trouble) => trouble.subject === subject)?.reason;
  if (!isTunnel(segment)) return reasonFor(patchFor(segment, settings)?.bridge);
  const bridge = settings.bridges.tunnel;
  // Without a route the userspace datapath shows no output, so the peers are taken from the actions.
  const actions = new Set(steps.flatMap((step) => (step.bridge === bridge ? step.actions.split(",") : [])));
  const ofportOf = (name: string): number => view?.bridges.get(bridge)?.ports.get(name)?.interfaces[0]?.ofport ?? 0;
  const peers = tunnelPeersOf(snapshot).filter((peer) => actions.has(`output:${ofportOf(peer.interface)}`));
  return (
    reasonFor(settings.tunnels?.localIp) ?? peers.map(({ address }) => reasonFor(address)).find((reason) => reason)
  );
}

export function lossOn(
  snapshot: Snapshot,
  { sender, receiver }: Leg,
  steps: readonly TraceStep[],
  troubles: readonly Trouble[],
): string | undefined {
  const leaving = sender && receiver ? undefined : (sender ?? receiver)?.config;
  return (
    lossAtDevice(snapshot, sender) ??
    (leaving && lossAtUplink(snapshot, leaving, steps, troubles)) ??
    lossAtDevice(snapshot, receiver)
  );
}

/** Whether the port's source check drops what it sends from this address. A router's port has no such check. */
export function mayNotSendFrom({ config }: PortState, text: string): boolean {
  const address = parseIp(text);
  if (!config || !address || config.protection === "none" || groupMacOf(address)) return false;
  const own = [linkLocal(config.mac), ...config.fixedIps.map(({ ip }) => ip)];
  return !own.includes(address) && !config.addressPairs.some(({ cidr }) => covers(cidr, address));
}

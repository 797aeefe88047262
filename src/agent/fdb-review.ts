// l2population never says "that was all": it does not send an empty table, and its call succeeds when it failed to
// send one. So before anything is taken for gone, the network's ports are asked.
import { EMPTY_FDB, withPeers, type FdbTable } from "../model/fdb.js";
import type { Port } from "../model/objects.js";
import type { Mac, Uuid } from "../model/values.js";
import { activeBinding, isSwitched } from "../model/wiring.js";
import type { World } from "./world.js";

function macsOf(table: FdbTable): Set<Mac> {
  return new Set([...table.values()].flatMap(({ entries }) => entries.map(({ mac }) => mac)));
}

function losesSomething(inUse: FdbTable, received: FdbTable): boolean {
  const staying = macsOf(received);
  return [...inUse.keys()].some((peer) => !received.has(peer)) || [...macsOf(inUse)].some((mac) => !staying.has(mac));
}

function isActiveElsewhere(port: Port, host: string): boolean {
  const binding = activeBinding(port);
  if (port.distributedBindings.some((other) => other.host !== host && other.status === "ACTIVE")) return true;
  return port.status === "ACTIVE" && binding !== undefined && binding.host !== host && isSwitched(binding);
}

/** A guest runs on while its port is rebound or migrates, but the port is DOWN and so in no table. */
function isInTransit(port: Port, host: string): boolean {
  const binding = activeBinding(port);
  if (binding === undefined || binding.host === "" || binding.host === host) return false;
  return binding.migratingTo !== undefined || binding.vifType === "unbound";
}

/** The table to use, or nothing if the server owes one that has not come. */
export async function reviewTable(
  { link, mirror, settings: { host } }: World,
  networkId: Uuid,
  inUse: FdbTable,
  received: FdbTable | undefined,
): Promise<FdbTable | undefined> {
  if (received && !losesSomething(inUse, received)) return received;
  const ports = await link.api.pullNetworkPorts(networkId, mirror.cloud.ports);
  if (received === undefined && ports.some((port) => isActiveElsewhere(port, host))) return undefined;
  const present = macsOf(received ?? EMPTY_FDB);
  const running = new Set(ports.filter((port) => isInTransit(port, host)).map(({ mac }) => mac));
  const kept = [...inUse].flatMap(([peer, { floods, entries }]) => {
    const staying = entries.filter(({ mac }) => running.has(mac) && !present.has(mac));
    return staying.length > 0 ? { peer, floods, entries: staying } : [];
  });
  return withPeers(received ?? EMPTY_FDB, kept);
}

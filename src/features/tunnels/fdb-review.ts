// l2population sends no empty table, and its call succeeds even when it has failed to send one. So before an entry is
// removed for being absent, the network's ports are pulled to confirm that.
import { EMPTY_FDB, withPeers, type Fdb, type FdbPeer } from "./fdb.js";
import type { Port } from "../../model/objects.js";
import type { Ip, Mac } from "../../model/values.js";
import { activeBinding, isDistributed, isSwitched } from "../../model/decision.js";

function macsOf(table: Fdb): Set<Mac> {
  return new Set([...table.values()].flatMap(({ entries }) => entries.map(({ mac }) => mac)));
}

function losesSomething(inUse: Fdb, received: Fdb): boolean {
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

/** Where a port is running. One that migrates is DOWN, but runs on. */
function hostsOf(port: Port): string[] {
  if (isDistributed(port)) return port.distributedBindings.flatMap((it) => (it.status === "ACTIVE" ? it.host : []));
  const binding = activeBinding(port);
  if (binding === undefined || !isSwitched(binding)) return [];
  return port.status === "ACTIVE" || binding.migratingTo !== undefined ? [binding.host] : [];
}

/** What l2population would say of these ports, given the other hosts' addresses. */
export function peersOf(ports: readonly Port[], endpoints: ReadonlyMap<string, Ip>): FdbPeer[] {
  return ports.flatMap((port) => {
    // A router's MAC may be on several hosts, and a migrating guest's is about to move. Flooding finds both.
    const settled = !port.deviceOwner.startsWith("network:") && activeBinding(port)?.migratingTo === undefined;
    const entries = settled ? port.fixedIps.map(({ ip }) => ({ mac: port.mac, ip })) : [];
    return hostsOf(port).flatMap((host) => {
      const peer = endpoints.get(host);
      return peer === undefined ? [] : { peer, floods: true, entries };
    });
  });
}

/** The table to use, or nothing if the server owes one that has not come. */
export async function reviewFdb(
  host: string,
  pullPorts: () => Promise<readonly Port[]>,
  inUse: Fdb,
  received: Fdb | undefined,
): Promise<Fdb | undefined> {
  if (received && !losesSomething(inUse, received)) return received;
  const ports = await pullPorts();
  if (received === undefined && ports.some((port) => isActiveElsewhere(port, host))) return undefined;
  const present = macsOf(received ?? EMPTY_FDB);
  const running = new Set(ports.filter((port) => isInTransit(port, host)).map(({ mac }) => mac));
  const kept = [...inUse].flatMap(([peer, { floods, entries }]) => {
    const staying = entries.filter(({ mac }) => running.has(mac) && !present.has(mac));
    return staying.length > 0 ? { peer, floods, entries: staying } : [];
  });
  return withPeers(received ?? EMPTY_FDB, kept);
}

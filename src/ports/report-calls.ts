// Shares a batch of up reports out among calls that run side by side. The server takes a call's ports one after
// another, so a single call leaves its other workers idle, and its one worker whenever that waits for the database.
import { isTunnel, type PortConfig } from "../model/host.js";

/**
 * A tunnel network's ports stay in one call. l2population tells the other hosts to flood to this one when it counts
 * one or two ACTIVE ports here, and ports that turn ACTIVE together could all be counted as the third.
 */
export function shareOut<T extends { readonly config: PortConfig }>(reports: readonly T[], calls: number): T[][] {
  const inseparable = new Map<string, T[]>();
  for (const report of reports) {
    const { segment, networkId, portId } = report.config;
    const key = isTunnel(segment) ? networkId : portId;
    inseparable.set(key, [...(inseparable.get(key) ?? []), report]);
  }
  const shares = Array.from({ length: calls }, (): T[] => []);
  for (const some of [...inseparable.values()].sort((a, b) => b.length - a.length)) {
    shares.reduce((least, share) => (share.length < least.length ? share : least)).push(...some);
  }
  return shares.filter((share) => share.length > 0);
}

// A port's provider addresses, in its Port row. The first has the Python agent's keys, so both agents keep it.
import { differing } from "../../model/switch.js";
import { parseIp, type Ip, type Uuid } from "../../model/values.js";
import { guardOf, type Vif } from "../../model/vif.js";
import type { Write } from "../../pipeline/contribution.js";
import type { Translation } from "./flows.js";

/** One for each IPv4 address of a port. The limit keeps one port from using up the range. */
const KEYS = ["provider_ip", ...[2, 3, 4].map((n) => `holdfast-provider-ip-${n}`)];
export const MOST_ADDRESSES = KEYS.length;

export function holderOf(portId: Uuid, index: number): string {
  return `${portId}/${index}`;
}

export function recordedIn({ portId, row }: Vif): [holder: string, address: Ip][] {
  return KEYS.flatMap((key, index) => {
    const address = parseIp(row.otherConfig[key] ?? "");
    return portId && address ? [[holderOf(portId, index), address]] : [];
  });
}

export function recordWrites(vif: Vif, translations: readonly Translation[]): Write[] {
  const otherConfig = differing(vif.row.otherConfig, {
    ...Object.fromEntries(KEYS.map((key, index) => [key, translations[index]?.provider.ip ?? null])),
    provider_mac: translations[0]?.provider.mac ?? null,
  });
  const change = { kind: "edit-port", port: vif.row.uuid, edit: { otherConfig }, guard: guardOf(vif) } as const;
  return otherConfig ? [{ owner: `interface/${vif.row.name}/metadata`, changes: [change] }] : [];
}

// Which entries each NIC should have, and the record of those that are ours. A NIC's table marks no owner, so without
// the record an entry would stay for ever if its port left while the agent was down.
import { hasDevice, macsOf, type LocalNetwork } from "../../model/host.js";
import { remembered } from "../../model/same.js";
import type { BridgeRow, MapEdit } from "../../model/switch.js";
import { isGroupMac, parseMac, type Mac } from "../../model/values.js";
import { isDeviceName, type SharedDevice } from "./options.js";

/** By device. */
export type Entries = ReadonlyMap<string, ReadonlySet<Mac>>;

/** In br-int's external_ids, followed by the name of the device. */
const KEY = "holdfast-fdb-";

/** An entry keeps the VFs' frames from the wire, so a port that runs on another host must have none. */
const macsOn = remembered(({ ports }: LocalNetwork): Mac[] =>
  ports
    .filter((port) => port.role === "bound" && hasDevice(port))
    .flatMap(macsOf)
    .filter((mac) => !isGroupMac(mac)),
);

export function wantedEntries(shared: readonly SharedDevice[], networks: readonly LocalNetwork[]): Entries {
  const entries = new Map<string, ReadonlySet<Mac>>();
  for (const { physnet, device } of shared) {
    const own = networks.filter(({ segment }) => "physnet" in segment && segment.physnet === physnet);
    entries.set(device, new Set([...(entries.get(device) ?? []), ...own.flatMap((network) => macsOn(network))]));
  }
  return entries;
}

export function recordedEntries(integration: BridgeRow | undefined): Entries {
  const entries = new Map<string, ReadonlySet<Mac>>();
  for (const [key, macs] of Object.entries(integration?.externalIds ?? {})) {
    const device = key.slice(KEY.length);
    if (key.startsWith(KEY) && isDeviceName(device))
      entries.set(device, new Set(macs.split(" ").flatMap((mac) => parseMac(mac) ?? [])));
  }
  return entries;
}

/** An entry is on record from before it is added until it is known to be `gone`. */
export function recordOf(wanted: Entries, recorded: Entries, gone: Entries): MapEdit {
  const lines = [...new Set([...wanted.keys(), ...recorded.keys()])].map((device) => {
    const left = [...(recorded.get(device) ?? [])].filter((mac) => !gone.get(device)?.has(mac));
    return [KEY + device, [...new Set([...(wanted.get(device) ?? []), ...left])].sort().join(" ") || null] as const;
  });
  return Object.fromEntries(lines);
}

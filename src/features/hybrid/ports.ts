// The guests that Nova has plugged through a Linux bridge: tap, qbr, qvb and qvo, each followed by the start of the id.
import { remembered } from "../../model/same.js";
import type { BridgeRow, SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { vifsOn, type Vif } from "../../model/vif.js";

export function deviceName(prefix: "tap" | "qbr" | "qvb" | "qvo", portId: string): string {
  return prefix + portId.slice(0, 11);
}

const hybridPortsOn = remembered((bridge: BridgeRow): [Uuid, Vif][] =>
  vifsOn(bridge).flatMap((vif): [Uuid, Vif][] =>
    vif.row.name.startsWith("qvo") && vif.portId && vif.row.name === deviceName("qvo", vif.portId)
      ? [[vif.portId, vif]]
      : [],
  ),
);

/** By port id, the qvo interfaces. That of a trunk's parent is on the trunk's bridge. */
export const hybridPortsIn = remembered(
  (view: SwitchView): ReadonlyMap<Uuid, Vif> => new Map([...view.bridges.values()].flatMap((it) => hybridPortsOn(it))),
);

// A trunk's frames are traced from its guest, and through the trunk's bridge.
import { type Tracer, outputOf } from "../../agent/tracer.js";
import type { SwitchView } from "../../model/switch.js";
import { innerPortOf, trunkBehind, trunkBridgeOf, type TrunkBridge } from "./rows.js";

function trunkBridgeNamed(view: SwitchView, name: string): TrunkBridge | undefined {
  const row = view.bridges.get(name);
  return row && trunkBridgeOf(row);
}

export function trunkTracer(integrationName: string): Tracer {
  return {
    entryOf(vif, view) {
      const { bridge, vlan = 0 } = trunkBehind(view, vif.row) ?? {};
      return bridge?.guest && { bridge: bridge.row.name, vif: bridge.guest, vlan };
    },
    purposeOf: ({ bridge, actions }, view) =>
      trunkBridgeNamed(view, bridge) && (actions.join() === "NORMAL" ? "sort the trunk's frames by VLAN" : null),
    explain: ({ view, deliveries }) => ({
      outputs: deliveries.flatMap((delivery) => {
        const [trunk, integration] = [trunkBridgeNamed(view, delivery.bridge), view.bridges.get(integrationName)];
        if (trunk?.guest?.interface.name !== delivery.name) return [];
        return outputOf(delivery, integration && innerPortOf(trunk, delivery.vlan, integration));
      }),
    }),
  };
}

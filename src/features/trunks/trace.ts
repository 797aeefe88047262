// A trunk's frames are traced from its guest, and through the trunk's bridge.
import type { Tracer } from "../../agent/tracer.js";
import type { Output } from "../../control/shapes.js";
import type { SwitchView } from "../../model/switch.js";
import { vifOf } from "../../model/vif.js";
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
      outputs: deliveries.flatMap(({ bridge, name, vlan }): Output[] => {
        const [trunk, integration] = [trunkBridgeNamed(view, bridge), view.bridges.get(integrationName)];
        if (trunk?.guest?.interface.name !== name) return [];
        const row = integration && innerPortOf(trunk, vlan, integration);
        const portId = (row && vifOf(row)?.claim) ?? null;
        return [
          {
            kind: portId === null ? "interface" : "port",
            bridge,
            interface: name,
            portId,
            peer: null,
            vlan: vlan || null,
          },
        ];
      }),
    }),
  };
}

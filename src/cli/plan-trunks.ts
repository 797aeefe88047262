// What a start would do to the trunks.
import type { Feature } from "../agent/feature.js";
import type { Answer, Cloud } from "../model/cloud.js";
import type { BridgeRow, RowChange, SwitchView } from "../model/switch.js";
import type { Trunk } from "../model/trunk.js";
import type { Uuid } from "../model/values.js";
import { orphanChanges, trunkChanges, trunkOf, type TrunkBridge } from "../pipeline/trunks.js";
import { describeChanges } from "./plan-rows.js";
import type { RowPlan } from "./render/plan.js";

export interface TrunkPlan {
  readonly rows: readonly RowPlan[];
  /** For the planner: it refuses the ports whose patch ports would go for good. */
  readonly departures: Feature;
}

function without(bridge: BridgeRow, changes: readonly RowChange[]): BridgeRow {
  const gone = new Set(changes.flatMap((change) => (change.kind === "delete-port" ? change.port : [])));
  return { ...bridge, ports: new Map([...bridge.ports].filter(([, { uuid }]) => !gone.has(uuid))) };
}

/** The bridge after a pass that has made these changes, which is what the next pass goes on from. */
function after(bridge: TrunkBridge, changes: readonly RowChange[]): TrunkBridge {
  const row = without(bridge.row, changes);
  const { guest } = bridge;
  const externalIds = { ...guest?.interface.externalIds, bridge_name: row.name };
  return {
    ...bridge,
    row,
    patches: bridge.patches.filter(({ name }) => row.ports.has(name)),
    guest: guest && { ...guest, interface: { ...guest.interface, externalIds } },
  };
}

/** `answers` is by parent port. */
export function planTrunks(
  view: SwitchView,
  integration: BridgeRow,
  bridges: readonly TrunkBridge[],
  answers: ReadonlyMap<Uuid, Answer<Trunk>>,
  { ports }: Cloud,
  host: string,
): TrunkPlan {
  const answerFor = ({ guest }: TrunkBridge): Answer<Trunk> | undefined => guest?.portId && answers.get(guest.portId);
  // A name is taken again only once it is free, and a new guest is first noted, so the agent needs two passes.
  const first = [
    ...bridges.flatMap((bridge) => trunkChanges(bridge, answerFor(bridge), { integration, ports, host })),
    ...orphanChanges(integration, bridges),
  ];
  const surroundings = { integration: without(integration, first), ports, host };
  const second = bridges.flatMap((bridge) => trunkChanges(after(bridge, first), answerFor(bridge), surroundings));
  const changes = [...new Map([...first, ...second].map((change) => [JSON.stringify(change), change])).values()];

  const staying = new Set(
    bridges.flatMap((bridge) => {
      const trunk = trunkOf(bridge, answerFor(bridge));
      return trunk ? [trunk.parentId, ...trunk.subPorts.map(({ portId }) => portId)] : [];
    }),
  );
  const left = without(integration, changes).ports;
  const leaving = new Set(
    [...integration.ports.values()].flatMap(({ name, interfaces }) => (left.has(name) ? [] : interfaces[0]?.ofport)),
  );
  const reason = "no guest on this host has it in its trunk";
  const vacant = bridges.flatMap(({ row: { name }, vacant }): RowPlan[] =>
    vacant ? [{ action: "remove", kind: "bridge", name, detail: "unless a guest comes within a minute" }] : [],
  );
  return {
    rows: [...describeChanges(view, changes), ...vacant],
    departures: {
      obstacle: ({ portId, ofport }) =>
        leaving.has(ofport) && !staying.has(portId) ? { kind: "refused", reason } : undefined,
    },
  };
}

// Finds the owner and the purpose of a flow that the switch has printed.
import type { Agent } from "../agent/agent.js";
import { fieldsOf, placeOf, type DumpedFlow } from "../openflow/dump.js";
import { flowText } from "../openflow/flow.js";
import type { OwnedFlow } from "../pipeline/desired.js";
import { Int, Phys, Tun } from "../pipeline/tables.js";
import { mapInTurns } from "../util/turns.js";
import type { FlowLine } from "./shapes.js";

type Printed = Pick<DumpedFlow, "table" | "priority" | "match" | "actions">;

export interface Spelled {
  readonly own: OwnedFlow;
  readonly printed: DumpedFlow;
}

/** Our flows in the switch's spelling, by `placeOf`. */
export async function spell(agent: Agent, bridge: string, flows: readonly OwnedFlow[]): Promise<Map<string, Spelled>> {
  const spelled = new Map<string, Spelled>();
  const texts = await mapInTurns(flows, (flow) => flowText(flow, 0n));
  await agent.world.ofctl.spell(bridge, texts, (printed, index) =>
    spelled.set(placeOf(printed), { own: flows[index] as OwnedFlow, printed }),
  );
  return spelled;
}

export function lineOf({ world }: Agent, bridge: string, flow: Printed, own?: OwnedFlow): Omit<FlowLine, "kind"> {
  const { integration, tunnel } = world.settings.bridges;
  const tables = Object.values(bridge === integration ? Int : bridge === tunnel ? Tun : Phys);
  return {
    bridge,
    table: flow.table,
    tableName: (own?.table ?? tables.find(({ id }) => id === flow.table))?.name ?? null,
    priority: flow.priority,
    match: fieldsOf(flow).join(),
    actions: flow.actions,
    owner: own?.owner ?? null,
    purpose: own?.purpose ?? null,
  };
}

// Reads what the last agent has left in the switch.
import type { HostSettings } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import { isLearned } from "../ovs/openflow/actions.js";
import { vlanOf, type DumpedFlow } from "../ovs/openflow/dump.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { Int, OVERRIDE } from "../pipeline/tables.js";
import type { Switch } from "./switch.js";

/** What a run keeps of the switch as it found it. */
export interface AdoptedState {
  /** Whose flows br-int has. */
  readonly pipeline: "holdfast" | "other" | "none";
  /** The local VLANs that flows still carry, whether or not a port does. */
  readonly localVlans: ReadonlySet<number>;
}

export interface FoundSwitch extends AdoptedState {
  readonly view: SwitchView;
  /** By bridge. Learned flows are not counted. */
  readonly flowCounts: ReadonlyMap<string, number>;
  /** The flows of br-tun and the physical bridges, by bridge. */
  readonly outerFlows: ReadonlyMap<string, readonly DumpedFlow[]>;
  /** Reads one table of br-int, which is too large to read whole. */
  readonly table: (id: number) => Promise<readonly DumpedFlow[]>;
}

export async function findSwitch(
  settings: HostSettings,
  ofctl: Switch["ofctl"],
  view: SwitchView,
): Promise<FoundSwitch> {
  const { integration } = settings.bridges;
  const read = async (bridge: string, filter?: string): Promise<DumpedFlow[]> =>
    view.bridges.has(bridge) ? ofctl.dump(bridge, filter) : [];
  const outerNames = bridgeNames(settings).filter((name) => name !== integration);
  const [cookies, entry, ...outer] = await Promise.all([
    view.bridges.has(integration) ? ofctl.countByCookie(integration) : new Map<bigint, number>(),
    read(integration, `table=${Int.entry.id}`),
    ...outerNames.map(async (name) => [name, await read(name)] as const),
  ]);
  const count = [...cookies].reduce((sum, [cookie, flows]) => sum + (isLearned(cookie) ? 0 : flows), 0);
  const outerCounts = outer.map(([name, flows]) => [name, flows.filter((flow) => !flow.hardTimeout).length] as const);
  return {
    // A new bridge comes with one flow of its own.
    pipeline: entry.some(({ priority }) => priority === OVERRIDE) ? "holdfast" : count > 1 ? "other" : "none",
    localVlans: new Set(outer.flatMap(([, flows]) => flows.flatMap((flow) => vlanOf(flow) ?? []))),
    view,
    flowCounts: new Map([[integration, count], ...outerCounts]),
    outerFlows: new Map(outer),
    table: async (id) => (id === Int.entry.id ? entry : read(integration, `table=${id}`)),
  };
}

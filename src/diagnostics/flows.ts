// The flows that the switch really has, each with its owner and its purpose.
import type { BridgeSnapshot, Snapshot, SwitchReader } from "../agent/snapshot.js";
import { Exit, Failure } from "../control/protocol.js";
import type { FlowLine } from "../control/shapes.js";
import { isLearned } from "../ovs/openflow/actions.js";
import { fieldsOf, placeOf, type DumpedFlow } from "../ovs/openflow/dump.js";
import { flowText } from "../ovs/openflow/flow.js";
import type { OwnedFlow } from "../pipeline/desired.js";
import { isNeededBy } from "../pipeline/flow-set.js";
import { Int, Phys, Tun } from "../pipeline/tables.js";
import { mapInTurns } from "../util/turns.js";
import { findPort, reasonOf } from "./ports.js";

type Printed = Pick<DumpedFlow, "table" | "priority" | "match" | "actions">;

/** Our flows together with the switch's normal form of each, by `placeOf`. */
export type Normalized = Map<string, { readonly own: OwnedFlow; readonly printed: DumpedFlow }>;

export async function normalize(
  { ofctl }: SwitchReader,
  bridge: string,
  flows: readonly OwnedFlow[],
): Promise<Normalized> {
  const normalized: Normalized = new Map();
  const texts = await mapInTurns(flows, (flow) => flowText(flow, 0n));
  await ofctl.normalize(bridge, texts, (printed, i) =>
    normalized.set(placeOf(printed), { own: flows[i] as OwnedFlow, printed }),
  );
  return normalized;
}

export function lineOf({ settings }: Snapshot, bridge: string, flow: Printed, own?: OwnedFlow): Omit<FlowLine, "kind"> {
  const { integration, tunnel } = settings.bridges;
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

/** The owners of the port's own flows, and of those of its network and its groups. */
function ownersOf(snapshot: Snapshot, name: string): Set<string> {
  const port = findPort(snapshot, name);
  const { config, mapping } = port;
  if (!config || !mapping)
    throw new Failure(Exit.no, `Port ${port.vif.claim} has no flows of this run: ${reasonOf(snapshot, port) ?? ""}.`);
  const owners = snapshot
    .owners()
    .filter((owner) => isNeededBy(owner, config, mapping.localVlan) || owner.name.includes(config.networkId));
  return new Set(owners.map((owner) => owner.name));
}

async function linesOf(
  snapshot: Snapshot,
  sw: SwitchReader,
  bridge: BridgeSnapshot,
  owners?: Set<string>,
): Promise<FlowLine[]> {
  const { name } = bridge;
  const desired = bridge.desired().filter(({ owner }) => owners?.has(owner) ?? true);
  const [unseen, present] = await Promise.all([normalize(sw, name, desired), sw.ofctl.dump(name)]);
  const lines: FlowLine[] = [];
  for (const flow of present) {
    const wanted = flow.cookie === bridge.cookie ? unseen.get(placeOf(flow)) : undefined;
    if (wanted?.printed.actions === flow.actions) {
      unseen.delete(placeOf(flow));
      lines.push({ ...lineOf(snapshot, name, flow, wanted.own), kind: "own" });
    } else if (!owners) {
      const kind = isLearned(flow.cookie) ? "learned" : bridge.swapped ? "foreign" : "stale";
      lines.push({ ...lineOf(snapshot, name, flow), kind });
    }
  }
  for (const { printed, own } of unseen.values())
    lines.push({ ...lineOf(snapshot, name, printed, own), kind: "missing" });
  return lines.sort((a, b) => a.table - b.table || b.priority - a.priority || (a.match < b.match ? -1 : 1));
}

export async function listFlows(snapshot: Snapshot, sw: SwitchReader, port: string | undefined): Promise<FlowLine[]> {
  const owners = port === undefined ? undefined : ownersOf(snapshot, port);
  const lines: FlowLine[][] = [];
  for (const bridge of snapshot.bridges)
    if (snapshot.view?.bridges.has(bridge.name) ?? true) lines.push(await linesOf(snapshot, sw, bridge, owners));
  return lines.flat();
}

// The flows that the switch really has, each with its owner.
import type { Agent } from "../agent/agent.js";
import type { Bridge } from "../agent/bridge.js";
import { isLearned } from "../openflow/actions.js";
import { placeOf } from "../openflow/dump.js";
import { ownersBehind } from "../pipeline/compile.js";
import type { Owner } from "../pipeline/part.js";
import { findPlug, reasonOf } from "./ports.js";
import { Exit, Failure } from "./protocol.js";
import type { FlowLine } from "./shapes.js";
import { lineOf, spell } from "./spelling.js";

type Choice = (owner: Owner) => boolean;

/** The port's own flows, and those of its network and its groups. */
function ownersOf(agent: Agent, name: string): Choice {
  const plug = findPlug(agent, name);
  const { wiring, network } = plug;
  const { host } = agent.reconciler;
  if (!host || !wiring || !network)
    throw new Failure(
      Exit.no,
      `Port ${plug.vif.claim} has no flows of this run: ${reasonOf(plug, agent.phase) ?? ""}.`,
    );
  const owners = new Set(ownersBehind(host, network, wiring));
  return (owner) => owners.has(owner) || owner.includes(wiring.portId) || owner.includes(wiring.networkId);
}

async function linesOf(agent: Agent, bridge: Bridge, chosen: Choice | undefined): Promise<FlowLine[]> {
  const { name } = bridge;
  const desired = bridge.desired.flows().filter(({ owner }) => chosen?.(owner) ?? true);
  const [spelled, present] = await Promise.all([spell(agent, name, desired), agent.world.ofctl.dump(name)]);
  const lines: FlowLine[] = [];
  for (const flow of present) {
    const wanted = flow.cookie === bridge.cookie ? spelled.get(placeOf(flow)) : undefined;
    if (wanted?.printed.actions === flow.actions) {
      spelled.delete(placeOf(flow));
      lines.push({ ...lineOf(agent, name, flow, wanted.own), kind: "own" });
    } else if (!chosen) {
      const kind = isLearned(flow.cookie) ? "learned" : bridge.swapped ? "foreign" : "stale";
      lines.push({ ...lineOf(agent, name, flow), kind });
    }
  }
  for (const { printed, own } of spelled.values())
    lines.push({ ...lineOf(agent, name, printed, own), kind: "missing" });
  return lines.sort((a, b) => a.table - b.table || b.priority - a.priority || (a.match < b.match ? -1 : 1));
}

export async function listFlows(agent: Agent, port: string | undefined): Promise<FlowLine[]> {
  const chosen = port === undefined ? undefined : ownersOf(agent, port);
  const { view } = agent.world.ovsdb;
  const bridges = [...agent.reconciler.flows.bridges.values()].filter(({ name }) => view?.bridges.has(name) ?? true);
  const lines: FlowLine[][] = [];
  for (const bridge of bridges.reverse()) lines.push(await linesOf(agent, bridge, chosen));
  return lines.flat();
}

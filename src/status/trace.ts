// Asks the real switch what it would do with the first packet of a connection, and retells that in Neutron's terms.
import type { Agent } from "../agent/agent.js";
import type { Plug } from "../agent/readiness.js";
import { lastGood } from "../model/cloud.js";
import { isFiltered } from "../model/host.js";
import type { Direction } from "../model/objects.js";
import type { Family } from "../model/values.js";
import { vifOf } from "../model/vif.js";
import { LEARNED_COOKIE } from "../openflow/actions.js";
import { ruleTag } from "../pipeline/security-groups.js";
import { Int, Reg } from "../pipeline/tables.js";
import { tunnelPortsOn } from "../pipeline/tunnel-ports.js";
import { findPlug, reasonOf } from "./ports.js";
import type { TraceQuestion } from "./protocol.js";
import { describeRule } from "./rules.js";
import type { Filtering, Output, Trace, TraceStep } from "./shapes.js";
import { lineOf, placeOf, spell } from "./spelling.js";
import { probeFor } from "./trace-packet.js";
import { parseDatapathPorts, parseTrace, type Step, type TraceText } from "./trace-text.js";

const VERDICTS = new Map<number, Direction>([
  [Int.egressVerdict.id, "egress"],
  [Int.ingressVerdict.id, "ingress"],
]);

/** The steps on the agent's own bridges. A userspace tunnel's trace goes on into the underlay. */
async function nameSteps(agent: Agent, steps: readonly Step[]): Promise<TraceStep[]> {
  const { bridges } = agent.reconciler.flows;
  const spelled = new Map<string, Awaited<ReturnType<typeof spell>>>();
  for (const { name, desired, cookie } of bridges.values()) {
    const ours = steps.filter((step) => step.bridge === name && step.cookie === cookie);
    const starts = [...new Set(ours.map(({ table, priority }) => `table=${table},priority=${priority},`))];
    const candidates = desired.flows().filter(({ key }) => starts.some((start) => `${key},`.startsWith(start)));
    if (candidates.length > 0) spelled.set(name, await spell(agent, name, candidates));
  }
  return steps.flatMap((step) => {
    const bridge = bridges.get(step.bridge);
    if (!bridge) return [];
    const flow = { ...step, actions: step.actions.join() };
    const own = step.cookie === bridge.cookie ? spelled.get(step.bridge)?.get(placeOf(flow))?.own : undefined;
    const line = lineOf(agent, step.bridge, flow, own);
    return {
      ...line,
      purpose: step.cookie === LEARNED_COOKIE ? "learned from traffic" : line.purpose,
      notes: step.notes,
    };
  });
}

function filteringOf(agent: Agent, plug: Plug, direction: Direction, family: Family, tag: number): Filtering {
  const groups = plug.wiring?.groupIds ?? [];
  const rules = groups.flatMap((groupId) =>
    (lastGood(agent.planner.cloud.groups.get(groupId))?.rules ?? [])
      .filter((rule) => rule.direction === direction && rule.family === family)
      .map((rule) => ({ id: rule.id, groupId, text: describeRule(rule) })),
  );
  const allowedBy = rules.find(({ id }) => ruleTag(id) === tag) ?? null;
  return { portId: plug.vif.claim, direction, groups, allowedBy, tried: tag === 0 ? rules : [] };
}

/** Follows the registers: at each verdict they hold the port and the rule. */
function filtersOf(agent: Agent, steps: readonly Step[], family: Family): Filtering[] {
  const registers = new Map<string, number>();
  const filters: Filtering[] = [];
  for (const { bridge, table, actions } of steps) {
    if (bridge !== agent.world.settings.bridges.integration) continue;
    const direction = VERDICTS.get(table);
    const plug = direction && agent.planner.plugs.find(({ wiring }) => wiring?.ofport === registers.get(Reg.port));
    if (plug?.wiring)
      filters.push(filteringOf(agent, plug, direction as Direction, family, registers.get(Reg.allowedBy) ?? 0));
    // A flow's actions come before those of the flows that it resubmits to, as far as these two registers go.
    for (const action of actions) {
      const [, value, register] = /^set_field:(\w+)->(reg\d+)$/.exec(action) ?? [];
      if (register !== undefined) registers.set(register, Number(value));
    }
  }
  return filters;
}

async function outputsOf({ world, reconciler }: Agent, { tunnels, datapathPorts }: TraceText): Promise<Output[]> {
  const { view } = world.ovsdb;
  const outputs: Output[] = tunnels.flatMap(({ bridge, ofport }) => {
    const port = tunnelPortsOn(view?.bridges.get(bridge)).find((tunnel) => tunnel.interface.ofport === ofport);
    return port ? { kind: "tunnel", bridge, interface: port.row.name, portId: null, peer: port.peer } : [];
  });
  const known = datapathPorts.length > 0 ? parseDatapathPorts(await world.vswitchd.call("dpif/show")) : [];
  for (const { bridge, name, number } of known) {
    if (!datapathPorts.includes(number) || !reconciler.flows.bridges.has(bridge)) continue;
    // All tunnels of one type share a port of the datapath. And br-int's own port hears every flood, but leads nowhere.
    if (bridge === world.settings.bridges.tunnel || name === world.settings.bridges.integration) continue;
    const row = view?.bridges.get(bridge)?.ports.get(name);
    const portId = (row && vifOf(row)?.claim) ?? null;
    outputs.push({ kind: portId === null ? "interface" : "port", bridge, interface: name, portId, peer: null });
  }
  return outputs;
}

function whyAllowed(plug: Plug, filters: readonly Filtering[], steps: readonly TraceStep[]): string {
  const rules = filters.flatMap(({ allowedBy }) => (allowedBy ? [`${allowedBy.id} (${allowedBy.text})`] : []));
  if (rules.length > 0) return `allowed by rule ${rules.join(" and rule ")}`;
  if (steps.every(({ owner }) => owner === null)) return "allowed by flows that an earlier agent left";
  if (plug.wiring && !isFiltered(plug.wiring)) return "no security group applies to this port";
  return "this kind of packet needs no rule";
}

function whyDropped(
  agent: Agent,
  ends: readonly Plug[],
  filters: readonly Filtering[],
  steps: readonly TraceStep[],
): string {
  const refusal = filters.find(({ allowedBy }) => allowedBy === null);
  if (refusal) {
    const { portId, direction, groups } = refusal;
    return groups.length > 0
      ? `no ${direction} rule of port ${portId} allows it`
      : `port ${portId} has no security group`;
  }
  const unwired = ends.find(({ confirmed }) => confirmed === undefined);
  if (unwired && agent.reconciler.started)
    return `port ${unwired.vif.claim} is not wired: ${reasonOf(unwired, agent.phase) ?? ""}`;
  const last = steps.at(-1);
  if (last?.actions !== "drop") return "the switch has nowhere to send it, or sends it elsewhere";
  const whose = agent.reconciler.started ? "is not holdfast's" : "an earlier agent left";
  return last.purpose ?? `a flow that ${whose} drops it, in table ${last.table} of ${last.bridge}`;
}

export async function trace(agent: Agent, question: TraceQuestion): Promise<Trace> {
  const { settings, vswitchd } = agent.world;
  const plug = findPlug(agent, question.port);
  const { packet, family, flow, neighbour } = probeFor(agent, plug, question, reasonOf(plug, agent.phase));
  // Given no packet to go with the flow, the switch learns nothing from this, and delivers nothing.
  const command = ["ofproto/trace", settings.bridges.integration, flow] as const;
  const text = parseTrace(await vswitchd.call(...command));
  const filters = filtersOf(agent, text.steps, family);
  const [steps, outputs] = await Promise.all([nameSteps(agent, text.steps), outputsOf(agent, text)]);

  const receiver = question.direction === "ingress" ? plug : neighbour;
  const allowed = receiver ? outputs.some(({ interface: name }) => name === receiver.vif.row.name) : outputs.length > 0;
  return {
    portId: plug.vif.claim,
    direction: question.direction,
    packet,
    verdict: allowed ? "allowed" : "dropped",
    reason: allowed
      ? whyAllowed(plug, filters, steps)
      : whyDropped(agent, neighbour ? [plug, neighbour] : [plug], filters, steps),
    filters,
    outputs,
    steps,
    command: ["ovs-appctl", ...command],
  };
}

// Asks the real switch what it would do with the first packet of a connection, and retells that in Neutron's terms.
import type { Agent } from "../agent/agent.js";
import type { Plug } from "../agent/readiness.js";
import { lastGood } from "../model/cloud.js";
import { isFiltered } from "../model/host.js";
import { limitsOf } from "../model/limits.js";
import type { Direction } from "../model/objects.js";
import type { Family } from "../model/values.js";
import { vifOf } from "../model/vif.js";
import { isLearned } from "../openflow/actions.js";
import { placeOf } from "../openflow/dump.js";
import { ruleTag } from "../pipeline/security-groups.js";
import { Int, Reg } from "../pipeline/tables.js";
import { innerPortOf, trunkBridgeOf, type TrunkBridge } from "../pipeline/trunks.js";
import { tunnelPortsOn } from "../pipeline/tunnel-ports.js";
import { findPlug, reasonOf } from "./ports.js";
import type { TraceQuestion } from "./protocol.js";
import { describeRule } from "./rules.js";
import type { Filtering, Output, Shaping, Trace, TraceStep } from "./shapes.js";
import { lineOf, spell } from "./spelling.js";
import { probeFor, type Leg } from "./trace-packet.js";
import { parseDatapathPorts, parseTrace, type Step, type TraceText } from "./trace-text.js";

const VERDICTS = new Map<number, Direction>([
  [Int.egressVerdict.id, "egress"],
  [Int.ingressVerdict.id, "ingress"],
]);

function trunkBridgeNamed({ world }: Agent, name: string): TrunkBridge | undefined {
  const row = world.ovsdb.view?.bridges.get(name);
  return row && trunkBridgeOf(row);
}

/** The steps on the agent's own bridges and the trunks'. A userspace tunnel's trace goes on into the underlay. */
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
    const flow = { ...step, actions: step.actions.join() };
    if (!bridge) {
      if (!trunkBridgeNamed(agent, step.bridge)) return [];
      const purpose = flow.actions === "NORMAL" ? "sort the trunk's frames by VLAN" : null;
      return { ...lineOf(agent, step.bridge, flow), tableName: null, purpose, notes: step.notes };
    }
    const own = step.cookie === bridge.cookie ? spelled.get(step.bridge)?.get(placeOf(flow))?.own : undefined;
    const line = lineOf(agent, step.bridge, flow, own);
    return {
      ...line,
      purpose: isLearned(step.cookie) ? "learned from traffic" : line.purpose,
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

async function outputsOf(agent: Agent, { tunnels, deliveries }: TraceText): Promise<Output[]> {
  const { world, reconciler } = agent;
  const { view } = world.ovsdb;
  const outputs: Output[] = tunnels.flatMap(({ bridge, ofport }) => {
    const port = tunnelPortsOn(view?.bridges.get(bridge)).find((tunnel) => tunnel.interface.ofport === ofport);
    return port ? { kind: "tunnel", bridge, interface: port.row.name, portId: null, peer: port.peer, vlan: null } : [];
  });
  const integration = view?.bridges.get(world.settings.bridges.integration);
  const known = deliveries.length > 0 ? parseDatapathPorts(await world.vswitchd.call("dpif/show")) : [];
  for (const { port, vlan } of deliveries) {
    const { bridge, name } = known.find(({ number }) => number === port) ?? { bridge: "", name: "" };
    const trunk = trunkBridgeNamed(agent, bridge);
    if (trunk ? name !== trunk.guest?.interface.name : !reconciler.flows.bridges.has(bridge)) continue;
    // All tunnels of one type share a port of the datapath. And br-int's own port hears every flood, but leads nowhere.
    if (bridge === world.settings.bridges.tunnel || name === world.settings.bridges.integration) continue;
    const row = trunk
      ? integration && innerPortOf(trunk, vlan, integration)
      : view?.bridges.get(bridge)?.ports.get(name);
    const portId = (row && vifOf(row)?.claim) ?? null;
    const kind = portId === null ? "interface" : "port";
    outputs.push({ kind, bridge, interface: name, portId, peer: null, vlan: vlan > 0 ? vlan : null });
  }
  return outputs;
}

/** The mark is the one that the switch has set. The rates are the policy's, since no trace shows those of a device. */
function shapingOf(
  { world, planner }: Agent,
  plug: Plug | undefined,
  direction: Direction,
  steps: readonly Step[],
): Shaping[] {
  const found = world.settings.qos && plug?.wiring ? limitsOf(plug.wiring.portId, planner.cloud) : undefined;
  if (!plug || found === undefined || "reason" in found) return [];
  const actions =
    direction === "egress" ? steps.flatMap((step) => (step.table === Int.senderQos.id ? step.actions : [])) : [];
  const [, mark] = /set_field:(\d+)->ip_dscp/.exec(actions.join()) ?? [];
  const effects = {
    dscp: mark === undefined ? null : Number(mark),
    maxKbps: found.kbps[direction]?.rate ?? null,
    maxPps: found.pktps[direction]?.rate ?? null,
  };
  return Object.values(effects).some((value) => value !== null)
    ? [{ portId: plug.vif.claim, direction, ...effects }]
    : [];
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

interface Passage extends Pick<Trace, "filters" | "qos" | "outputs" | "steps" | "command"> {
  /** Why it ends here. */
  readonly dropped: string | undefined;
}

async function follow(agent: Agent, { bridge, flow, sender, receiver }: Leg, family: Family): Promise<Passage> {
  // Given no packet to go with the flow, the switch learns nothing from this, and delivers nothing.
  const command = ["ofproto/trace", bridge, flow] as const;
  const text = parseTrace(await agent.world.vswitchd.call(...command));
  const filters = filtersOf(agent, text.steps, family);
  const [steps, outputs] = await Promise.all([nameSteps(agent, text.steps), outputsOf(agent, text)]);
  // Of two interfaces that claim one port, only the wired one can be among the outputs.
  const arrives = receiver ? outputs.some(({ portId }) => portId === receiver.vif.claim) : outputs.length > 0;
  const ends = [sender, receiver].filter((end) => end !== undefined);
  return {
    filters,
    qos: [
      ...shapingOf(agent, sender, "egress", text.steps),
      ...(arrives ? shapingOf(agent, receiver, "ingress", []) : []),
    ],
    outputs,
    steps,
    command: ["ovs-appctl", ...command],
    dropped: arrives ? undefined : whyDropped(agent, ends, filters, steps),
  };
}

export async function trace(agent: Agent, question: TraceQuestion): Promise<Trace> {
  const plug = findPlug(agent, question.port);
  const { family, legs, via, unreached } = probeFor(agent, plug, question, reasonOf(plug, agent.phase));
  const first = await follow(agent, legs[0], family);
  const onward = first.dropped === undefined && legs[1] ? await follow(agent, legs[1], family) : undefined;
  const { dropped, outputs } = onward ?? first;
  const filters = [...first.filters, ...(onward?.filters ?? [])];
  const steps = [...first.steps, ...(onward?.steps ?? [])];
  const caveat = unreached
    ? `, but no router on this host leads to port ${unreached.vif.claim}, whose filter is not traced`
    : "";
  return {
    portId: plug.vif.claim,
    direction: question.direction,
    packet: legs[0].packet,
    verdict: dropped === undefined ? "allowed" : "dropped",
    reason: dropped ?? whyAllowed(plug, filters, steps) + caveat,
    via: via.map(({ vif }) => vif.claim),
    filters,
    qos: [...first.qos, ...(onward?.qos ?? [])],
    outputs,
    steps,
    command: first.command,
    onwardCommand: onward?.command ?? null,
  };
}

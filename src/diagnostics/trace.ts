// Asks the real switch what it would do with the first packet of a connection, and retells that in Neutron's terms.
import type { Snapshot, SwitchReader } from "../agent/snapshot.js";
import { type TracedLeg, outputOf } from "../agent/tracer.js";
import type { PacketQuestion, TraceQuestion } from "../control/requests.js";
import type { Filtering, Output, Trace, TraceStep, Trouble } from "../control/shapes.js";
import { isFiltered } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import type { Family } from "../model/values.js";
import { isLearned } from "../ovs/openflow/actions.js";
import { placeOf } from "../ovs/openflow/dump.js";
import { parseDatapathPorts, parseTrace } from "../ovs/openflow/trace.js";
import { isAfterDrop, isDrop } from "../pipeline/dropping.js";
import type { PortState } from "../ports/state.js";
import { lineOf, normalize, type Normalized } from "./flows.js";
import { findPort, reasonOf } from "./ports.js";
import { probeFor, type Leg } from "./trace-packet.js";
import { Exit, Failure } from "../control/protocol.js";
import type { Directory } from "../neutron/directory.js";
import { METADATA_REQUEST, serviceOf, type FarEnd } from "./trace-far-end.js";
import { isForAgent, sequelOf } from "./trace-sequel.js";

/** The steps on the agent's own bridges and on its features'. A userspace tunnel's trace goes on into the underlay. */
async function nameSteps(snapshot: Snapshot, sw: SwitchReader, { steps, view }: TracedLeg): Promise<TraceStep[]> {
  const normalized = new Map<string, Normalized>();
  for (const { name, desired, cookie } of snapshot.bridges) {
    const ours = steps.filter((step) => step.bridge === name && step.cookie === cookie);
    const starts = [...new Set(ours.map(({ table, priority }) => `table=${table},priority=${priority},`))];
    const candidates = desired().filter(({ key }) => starts.some((start) => `${key},`.startsWith(start)));
    if (candidates.length > 0) normalized.set(name, await normalize(sw, name, candidates));
  }
  return steps.flatMap((step) => {
    if (step.bridge === snapshot.settings.bridges.integration && isAfterDrop(step.table)) return [];
    const bridge = snapshot.bridges.find(({ name }) => name === step.bridge);
    const flow = { ...step, actions: step.actions.join() };
    const own = step.cookie === bridge?.cookie ? normalized.get(step.bridge)?.get(placeOf(flow))?.own : undefined;
    const line = { ...lineOf(snapshot, step.bridge, flow, own), notes: step.notes };
    if (bridge) return isLearned(step.cookie) ? { ...line, purpose: "learned from traffic" } : line;
    const purpose = snapshot.tracers.map((tracer) => tracer.purposeOf?.(step, view)).find((it) => it !== undefined);
    return purpose === undefined ? [] : { ...line, tableName: null, purpose };
  });
}

function outputsOf({ settings, bridges }: Snapshot, { deliveries, view }: TracedLeg): Output[] {
  return deliveries.flatMap((delivery) => {
    const { bridge, name } = delivery;
    // All tunnels of one type share a port of the datapath. And br-int's own port hears every flood, but leads nowhere.
    if (bridge === settings.bridges.tunnel || name === settings.bridges.integration) return [];
    if (!bridges.some((each) => each.name === bridge)) return [];
    return outputOf(delivery, view.bridges.get(bridge)?.ports.get(name));
  });
}

function whyAllowed(port: PortState, filters: readonly Filtering[], steps: readonly TraceStep[]): string {
  const rules = filters.flatMap(({ allowedBy }) => (allowedBy ? [`${allowedBy.id} (${allowedBy.text})`] : []));
  if (rules.length > 0) return `allowed by rule ${rules.join(" and rule ")}`;
  if (steps.every(({ owner }) => owner === null)) return "allowed by flows that an earlier agent left";
  if (port.config && !isFiltered(port.config)) return "no security group applies to this port";
  return "this kind of packet needs no rule";
}

function whyDropped(snapshot: Snapshot, leg: Leg, filters: readonly Filtering[], steps: readonly TraceStep[]): string {
  const refusal = filters.find(({ allowedBy }) => allowedBy === null);
  if (refusal) {
    const { portId, direction, groups } = refusal;
    return groups.length > 0
      ? `no ${direction} rule of port ${portId} allows it`
      : `port ${portId} has no security group`;
  }
  const [{ swapped }] = snapshot.bridges;
  const unwired = [leg.sender, leg.receiver].find((end) => end && !end.committed);
  if (unwired && swapped) return `port ${unwired.vif.claim} is not wired: ${reasonOf(snapshot, unwired) ?? ""}`;
  const last = steps.at(-1);
  if (!last || !isDrop(last.actions)) return "the switch has nowhere to send it, or sends it elsewhere";
  const whose = swapped ? "is not holdfast's" : "an earlier agent left";
  return last.purpose ?? `a flow that ${whose} drops it, in table ${last.table} of ${last.bridge}`;
}

interface Passage extends Pick<Trace, "filters" | "qos" | "outputs" | "steps" | "command"> {
  /** Why the packet ends here. */
  readonly dropped: string | undefined;
  /** Why it may still be lost outside the switch. */
  readonly obstacle: string | undefined;
}

async function follow(snapshot: Snapshot, sw: SwitchReader, leg: Leg, family: Family): Promise<Passage> {
  const { sender, receiver } = leg;
  // Given no packet to go with the flow, the switch learns nothing from this, and delivers nothing.
  const command = ["ofproto/trace", leg.bridge, leg.flow, ...leg.flags] as const;
  const text = parseTrace(await sw.vswitchd.call(...command));
  const devices = text.deliveries.length > 0 ? parseDatapathPorts(await sw.vswitchd.call("dpif/show")) : [];
  const deliveries = text.deliveries.flatMap(({ port, vlan }) =>
    devices.flatMap(({ bridge, name, number }) => (number === port ? { bridge, name, vlan } : [])).slice(0, 1),
  );
  const { resources, ports, view } = snapshot;
  const traced = { ...text, deliveries, view: view as SwitchView, resources, ports, family, sender, receiver };
  const explained = snapshot.tracers.flatMap((tracer) => tracer.explain?.(traced) ?? []);
  const filters = explained.flatMap((each) => each.filters ?? []);
  const outputs = [...explained.flatMap((each) => each.outputs ?? []), ...outputsOf(snapshot, traced)];
  const steps = await nameSteps(snapshot, sw, traced);
  // Of two interfaces that claim one port, only the wired one can be among the outputs.
  const arrives = outputs.some(({ kind, portId }) => !receiver || kind === "agent" || portId === receiver.vif.claim);
  const qos = explained.flatMap((each) => each.qos ?? []).filter(({ direction }) => arrives || direction === "egress");
  const dropped = arrives ? undefined : whyDropped(snapshot, leg, filters, steps);
  const obstacles = await Promise.all(snapshot.tracers.map(async (tracer) => tracer.obstacleOf?.(traced)));
  const obstacle = obstacles.find((reason) => reason !== undefined);
  return { filters, qos, outputs, steps, command: ["ovs-appctl", ...command], dropped, obstacle };
}

interface Surroundings {
  readonly directory: Directory;
  readonly troubles: readonly Trouble[];
}

function withPeer(question: TraceQuestion): { question: PacketQuestion; far?: FarEnd } {
  const { peer } = question;
  if (peer === undefined) throw new Failure(Exit.mistake, "The request names no peer.");
  return { question: { ...question, peer } };
}

/** The request for metadata, if this host's own proxy gets it. No router or DHCP port is involved then. */
async function toOwnProxy(
  snapshot: Snapshot,
  sw: SwitchReader,
  port: PortState,
  asked: TraceQuestion,
): Promise<{ question: PacketQuestion; far: FarEnd } | undefined> {
  if (asked.service !== "metadata" || !snapshot.settings.metadata) return undefined;
  const question = { ...asked, ...METADATA_REQUEST, reply: undefined };
  const { legs, family } = probeFor(snapshot, port, question, reasonOf(snapshot, port));
  if (!isForAgent(await follow(snapshot, sw, legs[0], family))) return undefined;
  if (asked.reply)
    throw new Failure(Exit.no, "This host's metadata proxy answers this port, and no filter applies to its replies.");
  return { question, far: {} };
}

export async function trace(
  snapshot: Snapshot,
  sw: SwitchReader,
  asked: TraceQuestion,
  { directory, troubles }: Surroundings,
): Promise<Trace> {
  const port = findPort(snapshot, asked.port);
  const { question, far } =
    (await toOwnProxy(snapshot, sw, port, asked)) ??
    (asked.service ? await serviceOf(snapshot, directory, port, asked) : withPeer(asked));
  const { family, legs, via, unreached } = probeFor(snapshot, port, question, reasonOf(snapshot, port));
  const first = await follow(snapshot, sw, legs[0], family);
  const onward = first.dropped === undefined && legs[1] ? await follow(snapshot, sw, legs[1], family) : undefined;
  const { dropped, outputs } = onward ?? first;
  const filters = [...first.filters, ...(onward?.filters ?? [])];
  const steps = [...first.steps, ...(onward?.steps ?? [])];
  const obstacle = first.obstacle ?? onward?.obstacle;
  const caveat = unreached
    ? `, but no router on this host leads to port ${unreached.vif.claim}, whose filter is not traced`
    : "";
  const passages = [first, ...(onward ? [onward] : [])];
  const sequel = await sequelOf(snapshot, directory, { port, question, far, legs, passages, troubles });
  return {
    portId: port.vif.claim,
    direction: legs[0].sender === port ? "egress" : "ingress",
    packet: legs[0].packet,
    verdict: dropped !== undefined ? "dropped" : obstacle !== undefined ? "unknown" : "allowed",
    reason: dropped ?? (obstacle ? `the switch allows it, but ${obstacle}` : whyAllowed(port, filters, steps) + caveat),
    reply: asked.reply === true,
    ...sequel,
    via: via.map(({ vif }) => vif.claim),
    filters,
    qos: [...first.qos, ...(onward?.qos ?? [])],
    outputs,
    steps,
    command: first.command,
    onwardCommand: onward?.command ?? null,
  };
}

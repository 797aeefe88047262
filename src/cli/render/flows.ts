import { describePacket, ruleFor } from "../../control/advice.js";
import type { Filtering, FlowLine, Output, Shaping, Trace, TraceStep } from "../../control/shapes.js";
import { Int } from "../../pipeline/tables.js";
import { columns } from "../terminal.js";

const MOST_RULES = 10;
/** As `isDrop`, whose module would have each command load the flow compiler. */
const DROPS = new RegExp(`^drop$|resubmit\\(,${Int.dropped.id}\\)$`);

const KINDS = {
  learned: "learned from traffic",
  stale: "left by an earlier agent",
  foreign: "FOREIGN: not holdfast's",
};

function tableOf({ table, tableName }: Pick<FlowLine, "table" | "tableName">): string {
  return tableName === null ? String(table) : `${table} ${tableName}`;
}

function remarkOn({ kind, owner, purpose }: FlowLine): string {
  if (kind !== "own" && kind !== "missing") return KINDS[kind];
  return `${kind === "missing" ? "MISSING from the switch: " : ""}${owner ?? ""}: ${purpose ?? ""}`;
}

/** A heading for each table, and a remark above each run of flows that it holds for. */
export function renderFlows(flows: readonly FlowLine[]): string[] {
  let [heading, remark] = ["", ""];
  return flows.flatMap((flow) => {
    const lines = [];
    const table = `${flow.bridge}, table ${tableOf(flow)}`;
    if (table !== heading) lines.push(...(heading ? [""] : []), table);
    if (table !== heading || remarkOn(flow) !== remark) lines.push(`  # ${remarkOn(flow)}`);
    [heading, remark] = [table, remarkOn(flow)];
    return [...lines, `  ${String(flow.priority).padStart(5)}  ${flow.match || "any"}  ->  ${flow.actions}`];
  });
}

function describeOutput(output: Output): string {
  const tag = output.vlan === null ? "" : `, VLAN ${output.vlan}`;
  if (output.kind === "port") return `port ${output.portId ?? ""} (${output.interface}${tag})`;
  if (output.kind === "agent") return `the agent's ${output.interface} extension`;
  if (output.interface === output.bridge) return `the host's own port on ${output.bridge}`;
  return output.kind === "tunnel"
    ? `tunnel to ${output.peer ?? ""} (${output.interface})`
    : `${output.interface} on ${output.bridge}${tag}`;
}

function describeShaping({ portId, direction, dscp, maxKbps, maxPps }: Shaping): string {
  const effects = [
    ...(dscp === null ? [] : [`marked DSCP ${dscp}`]),
    ...(maxKbps === null ? [] : [`at most ${maxKbps} kbit/s`]),
    ...(maxPps === null ? [] : [`at most ${maxPps} packets/s`]),
  ];
  return `${direction === "egress" ? "from" : "to"} port ${portId}: ${effects.join(", ")}`;
}

function filterRows({ portId, direction, allowedBy, tried }: Filtering): string[][] {
  const title = direction === "ingress" ? "Ingress" : "Egress";
  if (allowedBy) return [[title, `port ${portId}: allowed by group ${allowedBy.groupId}`]];
  const rules = tried.slice(0, MOST_RULES).map(({ id, text }) => ["", `  ${id}  ${text}`]);
  return [
    [
      title,
      `port ${portId}: ${tried.length > 0 ? "none of these rules matches" : "it has no rule for this IP version"}`,
    ],
    ...rules,
    ...(tried.length > rules.length ? [["", `  and ${tried.length - rules.length} more: see --json`]] : []),
  ];
}

/** An agent of an earlier release gives no advice of its own. */
function adviceOf({ filters, packet, toAllow }: Omit<Trace, "toAllow"> & Partial<Trace>): string | null {
  const refusal = filters.find(({ allowedBy }) => allowedBy === null);
  return toAllow === undefined && refusal ? ruleFor(packet, refusal.direction, refusal.groups[0]) : (toAllow ?? null);
}

function onwardRows({ remote, outputs, lost }: Trace): string[][] {
  const [tunnel, ...more] = outputs.filter(({ kind }) => kind === "tunnel");
  const probe =
    tunnel && !lost
      ? [["Underlay", `not traced: run holdfast probe${more.length > 0 ? "" : ` ${tunnel.peer ?? ""}`}`]]
      : [];
  if (!remote) return probe;
  return [...probe, ["Other end", `port ${remote.portId} on ${remote.host}`], ["Run there", remote.command.join(" ")]];
}

/** Steps that follow each other for one purpose are one line. */
function briefSteps(steps: readonly TraceStep[]): string[][] {
  return steps.flatMap((step, i) => {
    const next = steps[i + 1];
    if (step.purpose !== null && next?.purpose === step.purpose && next.bridge === step.bridge) return [];
    const what = step.purpose ?? `${step.match || "any"} -> ${step.actions}`;
    return [[step.bridge, tableOf(step), step.purpose !== null && DROPS.test(step.actions) ? `${what}: DROP` : what]];
  });
}

function fullSteps(steps: readonly TraceStep[]): string[][] {
  return steps.flatMap((step) => [
    [
      step.bridge,
      tableOf(step),
      step.owner === null ? (step.purpose ?? "not of this run") : `${step.owner}: ${step.purpose ?? ""}`,
    ],
    ["", "", `  ${step.priority}  ${step.match || "any"}  ->  ${step.actions}`],
    ...step.notes.map((note) => ["", "", `  (${note})`]),
  ]);
}

export function renderTrace(trace: Trace, { verbose = false } = {}): string[] {
  const fix = adviceOf(trace);
  const outputs = trace.outputs.map((output, i) => [i === 0 ? "Way out" : "", describeOutput(output)]);
  return [
    `${trace.verdict.toUpperCase()}: ${trace.reason.replace(/^allowed /, "")}`,
    ...(trace.lost ? [`${trace.verdict === "dropped" ? "AND" : "BUT"} LOST: ${trace.lost}`] : []),
    "",
    ...columns([
      [trace.reply ? "Reply" : "Packet", describePacket(trace.packet)],
      ...trace.via.map((portId, i) => [i === 0 ? "Router" : "", `port ${portId}`]),
      ...trace.filters.flatMap(filterRows),
      ...trace.qos.map((shaping) => ["QoS", describeShaping(shaping)]),
      ...outputs,
      ...onwardRows(trace),
      ...(fix === null ? [] : [["To allow", fix]]),
    ]),
    "",
    ...columns([["BRIDGE", "TABLE", "STEP"], ...(verbose ? fullSteps : briefSteps)(trace.steps)]),
    ...(verbose ? ["", trace.command.join(" ")] : []),
    ...(verbose && trace.onwardCommand ? [trace.onwardCommand.join(" ")] : []),
  ];
}

// A plan's shape, which docs/commands.md promises, and its text.
import { columns, count } from "../terminal.js";

export interface BridgePlan {
  readonly name: string;
  /** How many flows get a new cookie and nothing else. */
  readonly kept: number;
  readonly add: readonly string[];
  readonly remove: readonly string[];
}

export interface PortPlan {
  readonly id: string;
  readonly interface: string;
  readonly action: "keep" | "wire" | "retag" | "unwire" | "leave" | "hold";
  readonly localVlan: { readonly before: number | null; readonly after: number | null };
  readonly reason: string | null;
}

export interface RowPlan {
  readonly action: "add" | "change" | "remove";
  readonly kind: "bridge" | "port" | "qos" | "queue" | "meter" | "manager";
  readonly name: string;
  readonly detail: string;
}

export interface Plan {
  /** Whose flows br-int has now. */
  readonly found: "holdfast" | "other" | "none";
  /** Why a start would hold, and so change none of this. */
  readonly hold: string | null;
  readonly bridges: readonly BridgePlan[];
  readonly ports: readonly PortPlan[];
  readonly rows: readonly RowPlan[];
  readonly notes: readonly string[];
}

const HEADLINES = {
  holdfast: "A start would replace holdfast's own flows, in one step for each bridge.",
  other: "A start would take over from another agent, in one step for each bridge.",
  none: "A start would program a switch that has no flows yet.",
};

function describePort({ action, localVlan: { before, after }, reason }: PortPlan): string {
  if (action === "wire") return `is wired, to local VLAN ${after ?? ""}`;
  if (action === "retag")
    return `moves from local VLAN ${before ?? ""} to ${after ?? ""}, which breaks its connections`;
  return `${action === "unwire" ? "IS CUT OFF" : action === "hold" ? "cannot be wired" : "stays unwired"}: ${reason ?? ""}`;
}

export function renderPlan({ found, hold, bridges, ports, rows, notes }: Plan, { flows = false } = {}): string[] {
  const changed = ports.filter(({ action }) => action !== "keep");
  const sections = [
    [hold === null ? HEADLINES[found] : `A start would hold, and change nothing. ${hold}.`],
    columns([
      ["BRIDGE", "FLOWS KEPT", "ADDED", "REMOVED"],
      ...bridges.map(({ name, kept, add, remove }) => [name, ...[kept, add.length, remove.length].map(String)]),
    ]),
    [
      `Ports that keep their local VLAN: ${ports.length - changed.length} of ${ports.length}.`,
      ...columns(
        changed.map((port) => [port.id, describePort(port)]),
        "  ",
      ),
    ],
    [
      rows.length > 0
        ? `${count(rows.length, "change")} to bridges, patches, tunnels and limits:`
        : "No change to bridges, patches, tunnels or limits.",
      ...columns(
        rows.map(({ action, kind, name, detail }) => [`${action} ${kind} ${name}`, detail]),
        "  ",
      ),
    ],
    flows
      ? bridges.flatMap(({ name, add, remove }) => [
          ...remove.map((flow) => `- ${name} ${flow}`),
          ...add.map((flow) => `+ ${name} ${flow}`),
        ])
      : [],
    [...notes, "Nothing was changed."],
  ];
  return sections.filter((lines) => lines.length > 0).flatMap((lines, i) => (i > 0 ? ["", ...lines] : lines));
}

import type { Plan, PortPlan } from "../../control/shapes.js";
import { columns, count } from "../terminal.js";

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

export function renderPlan(
  { found, hold, bridges, ports, rows, notes }: Plan,
  { flows = false, ending = ["Nothing was changed."] } = {},
): string[] {
  const changed = ports.filter(({ action }) => action !== "keep");
  const byHand = bridges.flatMap(({ name, handAdded }) => handAdded.map((flow) => `! ${name} ${flow}`));
  const warning = `A start would remove ${count(byHand.length, "flow")} that no agent has written`;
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
      ? bridges.flatMap(({ name, add, remove, handAdded }) => [
          ...remove.filter((flow) => !handAdded.includes(flow)).map((flow) => `- ${name} ${flow}`),
          ...add.map((flow) => `+ ${name} ${flow}`),
        ])
      : [],
    byHand.length === 0 ? [] : flows ? [`${warning}:`, ...byHand] : [`${warning}. See --flows.`],
    [...notes, ...ending],
  ];
  return sections.filter((lines) => lines.length > 0).flatMap((lines, i) => (i > 0 ? ["", ...lines] : lines));
}

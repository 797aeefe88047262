// Describes the writes to rows and meters that a dry run has recorded.
import type { DryRun } from "../agent/dry-run.js";
import type { RowPlan } from "../control/shapes.js";
import type { MeterChange } from "../model/meter.js";
import { remembered } from "../model/same.js";
import { type QosSpec, type RowChange, type SwitchView, findPortRow } from "../model/switch.js";
import { isListenerMeter } from "../pipeline/packet-in.js";

const namesIn = remembered(({ bridges }: SwitchView): Map<string, string> => {
  const rows = [...bridges.values()].flatMap((bridge) => [
    bridge,
    ...[...bridge.ports.values()].flatMap((port) => [port, ...port.interfaces]),
  ]);
  return new Map(rows.map(({ uuid, name }) => [uuid, name]));
});

/** `{ failMode: "secure", otherConfig: { a: "1" } }` reads as `fail_mode=secure other_config:a=1`. */
function describeEdit(edit: object): string {
  const column = (key: string): string =>
    key
      .replace(/^add(.)/, (_, first: string) => first.toLowerCase())
      .replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const text = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value ?? []));
  return Object.entries(edit)
    .flatMap(([key, value]: [string, unknown]) => {
      if (value === undefined) return [];
      if (typeof value !== "object" || value === null || Array.isArray(value)) return `${column(key)}=${text(value)}`;
      return Object.entries(value).map(([inner, item]) => `${column(key)}:${column(inner)}=${text(item)}`);
    })
    .join(" ");
}

function describeSpec({ type, otherConfig, queues }: QosSpec): string {
  const pairs = (map: object): string[] => Object.entries(map).map((pair) => pair.join("="));
  const rates = [...queues].flatMap(([number, queue]) => [`queue ${number}:`, ...pairs(queue.otherConfig)]);
  return [type, ...(queues.size > 0 ? rates : pairs(otherConfig))].join(" ");
}

function describeMeter(change: MeterChange): RowPlan {
  const name = String(change.id);
  if (change.kind === "delete") return { action: "remove", kind: "meter", name, detail: "" };
  const { unit, rate, burst } = change.meter;
  const detail = `${unit} rate=${rate}${burst > 0 ? ` burst_size=${burst}` : ""}`;
  return { action: change.kind === "add" ? "add" : "change", kind: "meter", name, detail };
}

function describeRow(change: RowChange, view: SwitchView): RowPlan {
  const row = (action: RowPlan["action"], kind: RowPlan["kind"], id: string, detail = ""): RowPlan => {
    return { action, kind, name: namesIn(view).get(id) ?? id, detail };
  };
  switch (change.kind) {
    case "add-manager":
      return row("add", "manager", change.target);
    case "edit-controller":
      return row("change", "bridge", change.bridge, describeEdit({ controller: { type: change.edit.type } }));
    case "add-bridge":
      return row("add", "bridge", change.name, describeEdit(change.edit));
    case "edit-bridge":
      return row("change", "bridge", change.bridge, describeEdit(change.edit));
    case "delete-bridge":
      return row("remove", "bridge", change.bridge);
    case "add-port": {
      const { name, interfaceEdit, portEdit } = change;
      return row("add", "port", name, describeEdit({ type: interfaceEdit.type, tag: portEdit?.tag }));
    }
    case "edit-port":
    case "edit-interface":
      return row("change", "port", "port" in change ? change.port : change.interface, describeEdit(change.edit));
    case "delete-port":
      return row("remove", "port", change.port);
    case "put-qos": {
      // A QoS row is named after the ports that have it.
      const { spec } = change;
      const ports = [...view.bridges.values()].flatMap((bridge) => [...bridge.ports.values()]);
      const having = ports.filter(({ uuid, qos }) => change.ports.includes(uuid) || (qos && qos === spec.uuid));
      return row(spec.uuid ? "change" : "add", "qos", having.map(({ name }) => name).join(), describeSpec(spec));
    }
    case "clear-qos":
      return row("remove", "qos", change.port);
    case "delete-qos":
      return row("remove", "qos", change.qos, "no port has it");
    case "delete-queue":
      return row("remove", "queue", change.queue, "no port has it");
  }
}

/** A port's tag is shown with the port, and holdfast's own records are of no interest. */
function isShownElsewhere(change: RowChange): boolean {
  if (change.kind === "edit-port" && change.edit.tag && change.edit.vlanMode !== "access") return true;
  if (change.kind === "edit-controller") return false;
  const keys = "edit" in change ? Object.keys(change.edit.externalIds ?? {}) : [];
  return keys.length > 0 && keys.every((key) => key.startsWith("holdfast-"));
}

/** Each row gets one line. A later change to a row that the run has added belongs to that addition. */
export function describeChanges(changes: DryRun["changes"]): RowPlan[] {
  const rows = new Map<string, RowPlan>();
  const cleared = new Set<string | undefined>();
  for (const change of changes) {
    // Each port has one for its samples, which limits no traffic.
    if ("meter" in change && isListenerMeter(change.meter.id)) continue;
    if ("row" in change && (isShownElsewhere(change.row) || ("qos" in change.row && cleared.has(change.row.qos))))
      continue;
    const next = "row" in change ? describeRow(change.row, change.before) : describeMeter(change.meter);
    if ("row" in change && change.row.kind === "clear-qos") {
      // Its QoS row and its queues go next, which is the same news.
      const { port } = findPortRow(change.before.bridges, change.row.port) ?? {};
      for (const id of [port?.qos, ...(change.before.qos.get(port?.qos ?? "")?.queues.values() ?? [])]) cleared.add(id);
    }
    if ("row" in change && "queue" in change.row && cleared.has(change.row.queue)) continue;
    const key = `${next.kind} ${next.name}`;
    if (next.action === "change" && rows.has(`add ${key}`)) continue;
    const detail = [rows.get(`${next.action} ${key}`)?.detail, next.detail].filter(Boolean).join(" ");
    rows.set(`${next.action} ${key}`, { ...next, detail });
  }
  return [...rows.values()];
}

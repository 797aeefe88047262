// The writes to OVSDB that a start would make, apart from those to Neutron ports.
import type { Host } from "../model/host.js";
import type { RowChange, SwitchView } from "../model/switch.js";
import { bridgeChanges, missingPatchChanges, patchChanges } from "../pipeline/bridge-rows.js";
import { tunnelPortChanges, unusedTunnelPorts } from "../pipeline/tunnel-ports.js";
import type { RowPlan } from "./render/plan.js";

export function namesByUuid({ bridges }: SwitchView): Map<string, string> {
  const rows = [...bridges.values()].flatMap((bridge) => [
    bridge,
    ...[...bridge.ports.values()].flatMap((port) => [port, ...port.interfaces]),
  ]);
  return new Map(rows.map(({ uuid, name }) => [uuid, name]));
}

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

function describeChange(change: RowChange, names: ReadonlyMap<string, string>): RowPlan {
  const row = (action: RowPlan["action"], kind: RowPlan["kind"], name: string, edit: object = {}): RowPlan => ({
    action,
    kind,
    name: names.get(name) ?? name,
    detail: describeEdit(edit),
  });
  switch (change.kind) {
    case "add-manager":
      return row("add", "manager", change.target);
    case "add-bridge":
      return row("add", "bridge", change.name, change.edit);
    case "edit-bridge":
      return row("change", "bridge", change.bridge, change.edit);
    case "delete-bridge":
      return row("remove", "bridge", change.bridge);
    case "add-port":
      return row("add", "port", change.name, { type: change.interfaceEdit.type, tag: change.portEdit?.tag });
    case "edit-port":
      return row("change", "port", change.port, change.edit);
    case "edit-interface":
      return row("change", "port", change.interface, change.edit);
    case "delete-port":
      return row("remove", "port", change.port);
    default:
      throw new TypeError(`${change.kind} is described with the QoS rows`);
  }
}

export function describeChanges(view: SwitchView, changes: readonly RowChange[]): RowPlan[] {
  const names = namesByUuid(view);
  return changes.map((change) => describeChange(change, names));
}

export function plannedRows(host: Host): RowPlan[] {
  const { settings, view } = host;
  const changes: RowChange[] = [
    ...bridgeChanges(settings, view),
    ...missingPatchChanges(settings, view),
    ...patchChanges(settings, view, () => true),
    ...tunnelPortChanges(host),
    ...unusedTunnelPorts(host).map(({ row }): RowChange => ({ kind: "delete-port", bridge: "", port: row.uuid })),
  ];
  return describeChanges(view, changes);
}

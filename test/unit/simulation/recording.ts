// A simulated host as text that a reviewer can read.
import type { Request } from "../../../src/messaging/session.js";
import type { SwitchView } from "../../../src/model/switch.js";
import type { SimulatedSwitch } from "./switch.js";

/** The ids of the fixed hosts differ only at their ends. */
export function shorten(text: string): string {
  return text.replace(/(0x)?[0-9a-f]{8}-?0000-?4000-?8000-?0*([0-9a-f]+)/g, "#$2");
}

function columns(row: object): string {
  const cells = Object.entries(row).flatMap(([name, value]) => {
    if (["uuid", "name", "ports", "interfaces", "qos", "queues"].includes(name) || !value) return [];
    if (Array.isArray(value)) return value.length > 0 ? `${name}=${value.map((it) => it.target ?? it).join()}` : [];
    if (typeof value !== "object") return `${name}=${value}`;
    return Object.entries(value).map(([key, text]) => `${name}:${key}=${key.endsWith("-ts") ? "TIME" : text}`);
  });
  return cells.sort().join(" ");
}

function qosLines({ qos, queues }: SwitchView, uuid = ""): string[] {
  const row = qos.get(uuid);
  if (!row) return [];
  return [`    qos ${columns(row)}`, ...[...row.queues].map(([n, id]) => `    queue ${n} ${columns(queues.get(id)!)}`)];
}

const byName = <T extends { name: string }>(rows: Iterable<T>) => [...rows].sort((a, b) => (a.name < b.name ? -1 : 1));

export function rowsText({ view, meters }: SimulatedSwitch): string[] {
  const bridges = byName(view.bridges.values()).flatMap((bridge) => [
    `bridge ${bridge.name} ${columns(bridge)}`,
    ...byName(bridge.ports.values()).flatMap((port) => [
      `  port ${port.name} ${columns(port)}`,
      `    interface ${columns(port.interfaces[0]!)}`,
      ...qosLines(view, port.qos),
    ]),
  ]);
  const counts = `${view.qos.size} QoS rows, ${view.queues.size} Queue rows`;
  return [...bridges, counts, ...[...meters].map(([id, meter]) => `meter ${id} ${columns(meter!)}`).sort()];
}

export function flowsText(sw: SimulatedSwitch): string[] {
  return [...sw.view.bridges.keys()]
    .sort()
    .flatMap((bridge) =>
      [...sw.flows(bridge)]
        .sort(([x, a], [y, b]) => a.table - b.table || b.priority - a.priority || (x < y ? -1 : 1))
        .map(([place, { actions }]) => `${bridge} ${place} -> ${actions}`),
    );
}

/** How calls are batched depends on timing, so each line is one subject, with its reports in their order. */
export function callsText(requests: readonly Request[]): string[] {
  const lines = new Set<string>();
  const reports = new Map<string, string[]>();
  for (const { method, args } of requests) {
    if (method === "update_device_list") {
      const where = args.host === "compute1" ? "" : ` on ${args.host}`;
      const up = `up${where}${args.refresh_tunnels ? " with refresh_tunnels" : ""}`;
      for (const [ids, report] of [
        [args.devices_up, up],
        [args.devices_down, "down"],
      ] as [string[], string][])
        for (const id of ids) reports.set(id, [...(reports.get(id) ?? []), report]);
    } else if (method === "bulk_pull") {
      const { fields, ...filter } = args.filter_kwargs as Record<string, string[]>;
      const what = `${args.resource_type} ${args.version ?? "own version"}${fields ? " listed" : ""}`;
      for (const [key, ids] of Object.entries(filter))
        for (const id of ids) lines.add(`bulk_pull ${what} ${key}=${id}`);
    } else if (method === "report_state") {
      const { configurations, resource_versions } = (args.agent_state as { agent_state: Record<string, object> })
        .agent_state;
      const sorted = (map: object) => JSON.stringify(Object.fromEntries(Object.entries(map).sort()));
      if (resource_versions) lines.add(`report_state ${sorted(configurations!)} ${sorted(resource_versions)}`);
    } else lines.add(`${method} ${JSON.stringify(args)}`);
  }
  return [...lines, ...[...reports].map(([id, all]) => `update_device_list ${id}: ${all.join(", ")}`)].sort();
}

/** The lines that have gone, and then those that have come. */
export function difference(before: readonly string[], after: readonly string[]): string[] {
  const only = (some: readonly string[], others: readonly string[], sign: string) =>
    some.filter((line) => !others.includes(line)).map((line) => `${sign} ${line}`);
  return [...only(before, after, "-"), ...only(after, before, "+")];
}

// What the qos extension would do at a start.
import type { Host } from "../model/host.js";
import type { Limits } from "../model/limits.js";
import type { Meter, MeterChange } from "../model/shaping.js";
import type { QosSpec, RowChange } from "../model/switch.js";
import type { Part } from "../pipeline/part.js";
import { assignMeters, meterChanges, metersOf, qosPortEdits } from "../pipeline/qos-meters.js";
import { qosChanges, qosPortsOf, unusedQos } from "../pipeline/qos-rows.js";
import { qosParts } from "../pipeline/qos.js";
import { describeChanges, namesByUuid } from "./plan-rows.js";
import type { RowPlan } from "./render/plan.js";

function describeMeter(change: MeterChange): RowPlan {
  const name = String(change.id);
  if (change.kind === "delete") return { action: "remove", kind: "meter", name, detail: "" };
  const { unit, rate, burst } = change.meter;
  const detail = `${unit} rate=${rate}${burst > 0 ? ` burst_size=${burst}` : ""}`;
  return { action: change.kind === "add" ? "add" : "change", kind: "meter", name, detail };
}

function describeSpec({ type, otherConfig, queues }: QosSpec): string {
  const pairs = (map: object): string[] => Object.entries(map).map((pair) => pair.join("="));
  const rates = [...queues].flatMap(([number, queue]) => [`queue ${number}:`, ...pairs(queue.otherConfig)]);
  return [type, ...(queues.size > 0 ? rates : pairs(otherConfig))].join(" ");
}

/** A QoS row is named after the ports that have it. */
function describeQos({ view }: Host, changes: readonly RowChange[]): RowPlan[] {
  const names = namesByUuid(view);
  const nameOf = (uuid: string): string => names.get(uuid) ?? uuid;
  const ports = [...view.bridges.values()].flatMap((bridge) => [...bridge.ports.values()]);
  return changes.map((change): RowPlan => {
    switch (change.kind) {
      case "put-qos": {
        const { spec } = change;
        const having = ports.filter(({ uuid, qos }) => change.ports.includes(uuid) || (qos && qos === spec.uuid));
        const name = having.map((port) => port.name).join();
        return { action: spec.uuid ? "change" : "add", kind: "qos", name, detail: describeSpec(spec) };
      }
      case "clear-qos":
        return { action: "remove", kind: "qos", name: nameOf(change.port), detail: "" };
      case "delete-qos":
        return { action: "remove", kind: "qos", name: change.qos, detail: "no port has it" };
      case "delete-queue":
        return { action: "remove", kind: "queue", name: change.queue, detail: "no port has it" };
      default:
        return describeChanges(view, [change])[0] as RowPlan;
    }
  });
}

export function planQos(
  host: Host,
  limits: ReadonlyMap<string, Limits>,
  onSwitch: ReadonlyMap<number, Meter | undefined>,
): { parts: Part[]; rows: RowPlan[] } {
  const ports = assignMeters(qosPortsOf(host, limits), host.settings, onSwitch.keys());
  const wanted = metersOf(ports);
  const unused = [...onSwitch.keys()].filter((id) => !wanted.has(id));
  const meters = [...meterChanges(wanted, onSwitch), ...unused.map((id): MeterChange => ({ kind: "delete", id }))];
  return {
    parts: qosParts(host.settings.bridges.integration, ports, 0),
    rows: [
      ...describeChanges(host.view, qosPortEdits(ports)),
      ...describeQos(host, [...qosChanges(host, ports), ...unusedQos(host.view)]),
      ...meters.map(describeMeter),
    ],
  };
}

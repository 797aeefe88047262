// The QoS and Queue rows that enforce bandwidth rules. They carry the Python agent's keys, so that each agent finds the other's.
import type { Host, PortConfig } from "../../model/host.js";
import type { Rate } from "../../model/meter.js";
import type { Limits } from "./limits.js";
import { remembered, same } from "../../model/same.js";
import type { PortRow, QosRow, QosSpec, QueueSpec, RowChange, SwitchView } from "../../model/switch.js";
import { guardOf, vifOf, type Vif } from "../../model/vif.js";

const [LIMIT, MINIMUM] = ["bandwidth_limit", "minimum_bandwidth"];
const TOP_RATE = String(2 ** 35 - 1);
const TCP_BURST_SHARE = 0.8;

/** A wired port. */
export interface QosPort {
  readonly vif: Vif;
  readonly config: PortConfig;
  readonly limits?: Limits;
}

/** Whether its rows show a limit, or the id of a meter. */
const isShaped = remembered(({ row, interface: member }: Vif): boolean => {
  const policed = member.ingressPolicingRate + member.ingressPolicingBurst > 0;
  return policed || row.qos !== undefined || Object.keys(row.otherConfig).some((key) => key.endsWith("gress"));
});

/** The wired ports that have limits, or that had some. */
export function qosPortsOf({ settings, view, networks }: Host, limits: ReadonlyMap<string, Limits>): QosPort[] {
  const concerned = new Map<number | undefined, Vif>();
  for (const row of view.bridges.get(settings.bridges.integration)?.ports.values() ?? []) {
    const vif = vifOf(row);
    if (vif?.portId && (limits.has(vif.portId) || isShaped(vif))) concerned.set(vif.interface.ofport, vif);
  }
  const found: QosPort[] = [];
  for (const { ports } of concerned.size > 0 ? networks : []) {
    for (const config of ports) {
      const vif = concerned.get(config.ofport);
      if (vif?.portId === config.portId) found.push({ vif, config, limits: limits.get(config.portId) });
    }
  }
  return found;
}

export function isDpdk({ interface: { type } }: Vif): boolean {
  return type.startsWith("dpdk");
}

/** A device of the kernel's, which the switch did not make. */
export function isSystemDevice(type: string | undefined): boolean {
  return type === "" || type === "system";
}

/** A policer has no queue, and with a small burst TCP would stay far below the limit. */
function policerBurst({ rate, burst }: Rate): number {
  return burst || Math.floor(rate * TCP_BURST_SHARE);
}

/** What the guest sends is ingress to the switch. */
export function policingChange({ vif, limits }: QosPort): RowChange | undefined {
  const limit = limits?.kbps.egress;
  const [rate, burst] = limit ? [limit.rate, policerBurst(limit)] : [0, 0];
  const { uuid, ingressPolicingRate, ingressPolicingBurst } = vif.interface;
  if (rate === ingressPolicingRate && burst === ingressPolicingBurst) return undefined;
  const edit = { ingressPolicingRate: rate, ingressPolicingBurst: burst };
  return { kind: "edit-interface", interface: uuid, edit, guard: guardOf(vif) };
}

function limitSpec(vif: Vif, limit: Rate): QosSpec {
  const { name } = vif.row;
  if (isDpdk(vif)) {
    const otherConfig = { cir: String(limit.rate * 125), cbs: String(policerBurst(limit) * 125) };
    return { type: "egress-policer", otherConfig, externalIds: { id: name }, queues: new Map() };
  }
  const queue = {
    otherConfig: { "max-rate": String(limit.rate * 1000), burst: String(limit.burst * 1000) },
    externalIds: { port: name, type: LIMIT, "queue-num": "0" },
  };
  return htbSpec(name, LIMIT, new Map([[0, queue]]));
}

function htbSpec(id: string, kind: string, queues: QosSpec["queues"]): QosSpec {
  return { type: "linux-htb", otherConfig: { "max-rate": TOP_RATE }, externalIds: { id, _type: kind }, queues };
}

/** The number of the port's queue on the NICs. Only a physical network has NICs to promise anything on. */
export function minimumQueueOf({ config, limits }: QosPort): number | undefined {
  return limits?.minimumKbps !== undefined && "physnet" in config.segment ? config.ofport : undefined;
}

function minimumQueues(ports: readonly QosPort[]): Map<number, QueueSpec> {
  const queues = new Map<number, QueueSpec>();
  for (const port of ports) {
    const number = minimumQueueOf(port);
    if (number === undefined) continue;
    queues.set(number, {
      otherConfig: { "min-rate": String((port.limits?.minimumKbps ?? 0) * 1000), "max-rate": TOP_RATE },
      externalIds: { port: port.config.portId, type: MINIMUM, "queue-num": String(number) },
    });
  }
  return queues;
}

/** Whether an agent made it. The operator's rows and os-vif's are never changed or deleted. */
function kindOf(row: QosRow | undefined): string | undefined {
  if (row?.type === "egress-policer" && /^vhu[0-9a-f]{8}-/.test(row.externalIds.id ?? "")) return LIMIT;
  return [LIMIT, MINIMUM].find((kind) => kind === row?.externalIds._type);
}

/** Gives these ports that QoS. A row that is there is changed in place, so that the limit is never lifted. */
function put(view: SwitchView, found: QosRow | undefined, wanted: QosSpec, ports: readonly PortRow[]): RowChange[] {
  const isRight = (row: QueueSpec | undefined, spec: QueueSpec): boolean =>
    same(row?.otherConfig, spec.otherConfig) && same(row?.externalIds, spec.externalIds);
  const queues = new Map([...wanted.queues].map(([n, queue]) => [n, { ...queue, uuid: found?.queues.get(n) }]));
  const lacking = ports.filter(({ qos }) => !found || qos !== found.uuid).map(({ uuid }) => uuid);
  const right =
    found?.type === wanted.type &&
    found.queues.size === queues.size &&
    isRight(found, wanted) &&
    [...queues.values()].every((queue) => isRight(view.queues.get(queue.uuid ?? ""), queue));
  if (right && lacking.length === 0) return [];
  return [{ kind: "put-qos", spec: { ...wanted, uuid: found?.uuid, queues }, ports: lacking }];
}

function limitChanges(view: SwitchView, { vif, limits }: QosPort): RowChange[] {
  const limit = limits?.kbps.ingress;
  const row = view.qos.get(vif.row.qos ?? "");
  if (limit === undefined) return kindOf(row) === LIMIT ? [{ kind: "clear-qos", port: vif.row.uuid }] : [];
  return put(view, row?.externalIds.id === vif.row.name ? row : undefined, limitSpec(vif, limit), [vif.row]);
}

/** One QoS row serves every NIC of the physical bridges, with a queue for each port that has a minimum. */
function minimumChanges({ settings, view }: Host, ports: readonly QosPort[]): RowChange[] {
  const nics = [...settings.bridges.mappings.values()]
    .flatMap((name) => [...(view.bridges.get(name)?.ports.values() ?? [])])
    .filter(({ interfaces }) => isSystemDevice(interfaces[0]?.type));
  const promising = nics.filter(({ qos }) => kindOf(view.qos.get(qos ?? "")) === MINIMUM);
  const queues = minimumQueues(ports);
  if (queues.size === 0 || nics.length === 0) return promising.map(({ uuid }) => ({ kind: "clear-qos", port: uuid }));
  const found = view.qos.get(promising[0]?.qos ?? "");
  return put(view, found, htbSpec(found?.externalIds.id ?? "holdfast", MINIMUM, queues), nics);
}

export function qosChanges(host: Host, ports: readonly QosPort[]): RowChange[] {
  return [...ports.flatMap((port) => limitChanges(host.view, port)), ...minimumChanges(host, ports)];
}

/** The agents' rows that nothing refers to, such as those of ports that have left. */
export function unusedQos({ bridges, qos, queues }: SwitchView): RowChange[] {
  if (qos.size + queues.size === 0) return [];
  const used = new Set([...bridges.values()].flatMap(({ ports }) => [...ports.values()].map((port) => port.qos)));
  const changes: RowChange[] = [];
  for (const row of qos.values()) {
    if (kindOf(row) && !used.has(row.uuid)) changes.push({ kind: "delete-qos", qos: row.uuid });
    else for (const queue of row.queues.values()) used.add(queue);
  }
  for (const { uuid, externalIds } of queues.values()) {
    const ours = externalIds.type === LIMIT || externalIds.type === MINIMUM;
    if (ours && !used.has(uuid)) changes.push({ kind: "delete-queue", queue: uuid });
  }
  return changes;
}

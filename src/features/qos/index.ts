// The qos extension. Whatever a predecessor has left is changed in place, so a limit holds through a restart.
import { READ_ELSEWHERE, type Context, type Feature, type Loss, type Manager } from "../../agent/feature.js";
import type { Settings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import type { Blocker } from "../../model/decision.js";
import type { Host, PortConfig } from "../../model/host.js";
import { remembered, renewed, same } from "../../model/same.js";
import type { SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { vifsOn } from "../../model/vif.js";
import { Objects } from "../../neutron/versions.js";
import { writesByRow, type Contribution } from "../../pipeline/contribution.js";
import { Int } from "../../pipeline/tables.js";
import { qosFlowSets } from "./flows.js";
import { limitsOf, type Limits } from "./limits.js";
import { assignMeters, metersOf, qosPortEdits } from "./meters.js";
import { qosChanges, qosPortsOf, unusedQos } from "./rows.js";
import { explainShaping } from "./trace.js";

const removalsIn = remembered((view: SwitchView) => writesByRow(view, unusedQos(view)));

class Qos implements Manager {
  readonly tracer = { explain: explainShaping, limitMeters: () => this.meters };
  private meters: { id: number; portId: Uuid }[] = [];
  /** Of the ports that have any. */
  private limits: ReadonlyMap<Uuid, Limits> = new Map();
  private blockers = new Map<Uuid, Blocker>();
  private last: { readonly inputs: unknown; readonly contribution: Contribution } | undefined;

  constructor(private readonly context: Context) {}

  observe(_view: SwitchView, ports: readonly PortConfig[]): void {
    const limits = new Map<Uuid, Limits>();
    this.blockers = new Map();
    for (const { portId } of ports) {
      const found = limitsOf(portId, this.context.cache.resources);
      if (found === undefined) continue;
      if ("reason" in found) this.blockers.set(portId, found);
      const kept = "reason" in found ? this.limits.get(portId) : found;
      if (kept) limits.set(portId, kept);
    }
    this.limits = renewed(this.limits, limits);
  }

  check({ portId }: PortConfig): Blocker | undefined {
    return this.blockers.get(portId);
  }

  /** A port must never run without its limits. */
  compileAhead(_host: Host, { portId }: PortConfig): [] | undefined {
    return this.limits.has(portId) ? undefined : [];
  }

  compile(host: Host, takenMeters: readonly number[]): Contribution {
    const { view, settings } = host;
    const concerned = qosPortsOf(host, this.limits);
    const physical = [...settings.bridges.mappings.values()].map((name) => view.bridges.get(name));
    const inputs = [view.qos, view.queues, physical, concerned];
    if (!this.last || !same(inputs, this.last.inputs)) {
      const ports = assignMeters(concerned, settings, takenMeters);
      this.meters = ports.flatMap(({ config: { portId }, meters }) => meters.map(({ id }) => ({ id, portId })));
      const earlyRows = writesByRow(view, [...qosPortEdits(ports), ...qosChanges(host, ports)]);
      const flows = qosFlowSets(settings.bridges.integration, ports);
      this.last = { inputs, contribution: { earlyRows, meters: metersOf(ports), flows } };
    }
    return { ...this.last.contribution, lateRows: removalsIn(view) };
  }
}

async function findLoss({ qos, bridges }: Settings, { view, pipeline, table }: FoundSwitch): Promise<Loss | undefined> {
  if (qos) return undefined;
  const marking = await table(pipeline === "holdfast" ? Int.senderQos.id : Int.entry.id);
  const marks = marking.some(({ actions }) => /ip_dscp|nw_tos|IP_TOS|pkt_mark|PKT_MARK|set_queue:[1-9]/.test(actions));
  // Both agents keep a meter's id in the port's other_config, under a key that ends in its direction.
  const limits = vifsOn(view.bridges.get(bridges.integration)).some(
    ({ row, interface: member }) =>
      member.ingressPolicingRate > 0 ||
      view.qos.get(row.qos ?? "")?.externalIds.id === row.name ||
      Object.keys(row.otherConfig).some((key) => key.endsWith("gress")),
  );
  if (!marks && !limits) return undefined;
  return {
    option: "[agent] extensions",
    message:
      "it lacks qos: ports have QoS policies now, and a start removes their DSCP marks, meters and minimum bandwidths. No limit follows its policy any more",
    fix: `Add qos to keep them. ${READ_ELSEWHERE}`,
  };
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly qos: boolean;
  }
}

export const qos: Feature = {
  extension: "qos",
  configure: (values) => ({ qos: values.get("[agent] extensions").includes("qos") }),
  enabled: (settings) => settings.qos,
  resources: () => [Objects.QosPolicy],
  usesMeters: true,
  findLoss,
  create: (context) => new Qos(context),
};

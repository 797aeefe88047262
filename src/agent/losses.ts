// What the switch does now, and would stop doing under this configuration. The usual cause is an option in a file that
// the last agent read and holdfast does not.
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import type { BridgeRow, SwitchView } from "../model/switch.js";
import { liveTag, vifsOn } from "../model/vif.js";
import type { DumpedFlow } from "../openflow/dump.js";
import { Int, Phys } from "../pipeline/tables.js";

export interface Loss {
  readonly option: OptionName;
  readonly message: string;
  readonly mend: string;
  /** Nobody asked for it, and it would expose the guests. So the agent does not start. */
  readonly refused: boolean;
}

export interface Evidence {
  readonly view: SwitchView;
  readonly pipeline: "holdfast" | "other" | "none";
  /** The flows of br-tun and the physical bridges. */
  readonly outer: readonly DumpedFlow[];
  /** Reads one table of br-int. */
  readonly table: (id: number) => Promise<readonly DumpedFlow[]>;
}

const ELSEWHERE = "If the last agent read it from another file, name that file with --config-file";
/** Nova plugs a guest under this name when the agent has reported the iptables_hybrid driver. */
const HYBRID_PORT = /^qvo[0-9a-f]{8}-/;

async function firewallLoss({ firewall, bridges }: Settings, evidence: Evidence): Promise<Loss | undefined> {
  if (firewall.driver === "openvswitch" && firewall.enabled) return undefined;
  const hybrid =
    evidence.pipeline === "other" &&
    vifsOn(evidence.view.bridges.get(bridges.integration)).some(
      ({ row }) => HYBRID_PORT.test(row.name) && liveTag(row) !== undefined,
    );
  // Both agents' firewalls come back from conntrack in this table.
  const filters = (await evidence.table(Int.ingressTracked.id)).length > 0;
  if (!filters && !hybrid) return undefined;
  const effect = filters
    ? `${bridges.integration} applies security groups now, and a start switches every one of them off`
    : "this host's guests are plugged for the iptables_hybrid driver, and after a start nothing maintains their security groups";
  if (!firewall.enabled) {
    const mend = "Set it to true to keep them";
    return { option: "[securitygroup] enable_security_group", message: `it is false: ${effect}`, mend, refused: false };
  }
  const option = "[securitygroup] firewall_driver";
  const keep = filters ? "Set it to openvswitch to keep them" : "Keep the Python agent on this host to keep them";
  return firewall.driverNamed
    ? { option, message: `it is noop: ${effect}`, mend: keep, refused: false }
    : {
        option,
        message: `it is not set: ${effect}`,
        mend: `${keep}, or to noop to do without. ${ELSEWHERE}`,
        refused: true,
      };
}

/** Both agents keep a meter's id in the port's other_config, under a key that ends in its direction. */
function hasLimits(view: SwitchView, integration: BridgeRow | undefined): boolean {
  return vifsOn(integration).some(
    ({ row, interface: member }) =>
      member.ingressPolicingRate > 0 ||
      view.qos.get(row.qos ?? "")?.externalIds.id === row.name ||
      Object.keys(row.otherConfig).some((key) => key.endsWith("gress")),
  );
}

async function qosLoss({ qos, bridges }: Settings, { view, pipeline, table }: Evidence): Promise<Loss | undefined> {
  if (qos) return undefined;
  const marking = await table(pipeline === "holdfast" ? Int.senderQos.id : Int.entry.id);
  const marks = marking.some(({ actions }) => /ip_dscp|nw_tos|IP_TOS|pkt_mark|PKT_MARK|set_queue:[1-9]/.test(actions));
  if (!marks && !hasLimits(view, view.bridges.get(bridges.integration))) return undefined;
  return {
    option: "[agent] extensions",
    message:
      "it lacks qos: ports have QoS policies now, and a start removes their DSCP marks, meters and minimum bandwidths. No limit follows its policy any more",
    mend: `Add qos to keep them. ${ELSEWHERE}`,
    refused: false,
  };
}

function routingLoss({ distributedRouting }: Settings, { outer }: Evidence): Loss | undefined {
  // br-tun has the same table for this.
  if (distributedRouting || !outer.some(({ table, match }) => table === Phys.distributed.id && match.size === 0))
    return undefined;
  return {
    option: "[agent] enable_distributed_routing",
    message: "it is off: the switch does distributed routing now, and a start cuts off this host's distributed routers",
    mend: `Set it to true to keep them. ${ELSEWHERE}`,
    refused: false,
  };
}

export async function findLosses(settings: Settings, evidence: Evidence): Promise<Loss[]> {
  if (evidence.pipeline === "none") return [];
  const losses = await Promise.all([firewallLoss(settings, evidence), qosLoss(settings, evidence)]);
  return [...losses, routingLoss(settings, evidence)].filter((loss) => loss !== undefined);
}

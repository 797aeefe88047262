// What the agent tells the server about itself.
import { randomUUID } from "node:crypto";
import * as z from "zod";
import type { Settings } from "../config/settings.js";
import type { RpcMethod } from "./rpc.js";
import type { ObjectType } from "./versions.js";

/** The server has workers for this topic alone, so it answers here even when it is busy. */
export const REPORTS_TOPIC = "q-reports-plugin";

export interface AgentState {
  readonly devices: number;
  readonly datapathTypes: readonly string[];
  readonly ifaceTypes: readonly string[];
  /** What the features that are enabled report. */
  readonly configurations?: object;
}

type Report = { agent_state: { agent_state: Readonly<Record<string, unknown>> }; time: string };

/** Null: the server dropped the report, because it is dated before the server's own start. */
export const reportState: RpcMethod<Report, "new" | "alive" | "revived" | null> = {
  topic: REPORTS_TOPIC,
  name: "report_state",
  version: "1.2",
  reply: z.enum(["new", "alive", "revived"]).nullable(),
};

export interface ReportExtras {
  readonly starting: boolean;
  /** The server passes these on to all its workers, so they are sent only when it may lack them. */
  readonly types?: readonly ObjectType[];
  readonly at: number;
}

export function buildReport(settings: Settings, state: AgentState, extras: ReportExtras): Report {
  const { starting, types, at } = extras;
  const { bridges } = settings;
  const agent = {
    agent_type: "Open vSwitch agent",
    binary: "neutron-openvswitch-agent",
    host: settings.host,
    topic: "N/A",
    uuid: randomUUID(),
    configurations: {
      baremetal_smartnic: false,
      ...settings.reported,
      bridge_mappings: Object.fromEntries(bridges.mappings),
      integration_bridge: bridges.integration,
      datapath_type: bridges.datapathType,
      ovs_capabilities: { datapath_types: state.datapathTypes, iface_types: state.ifaceTypes },
      tunnel_types: [],
      tunneling_ip: null,
      l2_population: false,
      arp_responder_enabled: false,
      enable_distributed_routing: false,
      in_distributed_mode: false,
      extensions: [],
      ...state.configurations,
      devices: state.devices,
    },
    // Placement looks for the key, whatever its value.
    ...(starting && { start_flag: true }),
    ...(types && { resource_versions: Object.fromEntries(types.map((type) => [type.name, type.version])) }),
  };
  // The server refuses a time that ends in Z.
  return { agent_state: { agent_state: agent }, time: new Date(at).toISOString().replace("Z", "000") };
}

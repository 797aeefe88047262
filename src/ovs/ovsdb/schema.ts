// The columns that are monitored. Statistics are not among them, so an idle switch sends nothing.

import { flag, integer, mapOf, optional, reference, scalar, setOf, stringMap, text } from "./columns.js";
import { Table } from "./table.js";

const word = scalar(text, "");
const count = scalar(integer, 0);
const references = setOf(reference);
const maps = { otherConfig: ["other_config", stringMap], externalIds: ["external_ids", stringMap] } as const;

/** ovs-vswitchd writes -1 for a device that it could not open. */
const ofport = optional((json) => (integer(json) > 0 ? integer(json) : undefined));

export class Tables {
  readonly Open_vSwitch = new Table({
    version: ["ovs_version", optional(text)],
    datapathTypes: ["datapath_types", setOf(text)],
    ifaceTypes: ["iface_types", setOf(text)],
    otherConfig: maps.otherConfig,
    appliedConfig: ["cur_cfg", count],
  });

  readonly Bridge = new Table({
    name: ["name", word],
    failMode: ["fail_mode", optional(text)],
    datapathType: ["datapath_type", word],
    protocols: ["protocols", setOf(text)],
    mcastSnooping: ["mcast_snooping_enable", scalar(flag, false)],
    controllers: ["controller", references],
    ports: ["ports", references],
    ...maps,
  });

  readonly Controller = new Table({
    target: ["target", word],
    type: ["type", optional(text)],
    externalIds: maps.externalIds,
  });

  readonly Manager = new Table({ target: ["target", word] });

  readonly Port = new Table({
    name: ["name", word],
    tag: ["tag", optional(integer)],
    trunks: ["trunks", setOf(integer)],
    vlanMode: ["vlan_mode", optional(text)],
    qos: ["qos", optional(reference)],
    interfaces: ["interfaces", references],
    ...maps,
  });

  readonly Interface = new Table({
    name: ["name", word],
    type: ["type", word],
    ofport: ["ofport", ofport],
    error: ["error", optional(text)],
    linkState: ["link_state", optional(text)],
    options: ["options", stringMap],
    ...maps,
    ingressPolicingRate: ["ingress_policing_rate", count],
    ingressPolicingBurst: ["ingress_policing_burst", count],
  });

  readonly QoS = new Table({ type: ["type", word], queues: ["queues", mapOf(integer, reference)], ...maps });

  readonly Queue = new Table({ ...maps });
}

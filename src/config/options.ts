// Every option of the Python agent, as supported, ignored or refused, apart from those that a feature declares.
// docs/options.md is made from both.
import { TUNNEL_TYPES } from "../model/objects.js";
import * as neutron from "./neutron-types.js";
import { parseTransportUrl } from "./transport-url.js";
import * as types from "./types.js";

const { boolean, choice, deviceName, integer, optional, port, text } = types;

export const PYTHON_AGENT = "neutron-openvswitch-agent";

export interface Supported<T> {
  readonly type: types.Type<T>;
  /** As it would be written in a file. */
  readonly default: string;
  readonly meaning: string;
  /** Older names, which oslo.config still reads. */
  readonly aliases: readonly string[];
}

export function option<T>(type: types.Type<T>, byDefault: string, meaning: string, ...aliases: string[]): Supported<T> {
  return { type, default: byDefault, meaning, aliases };
}

export const flag = (byDefault: boolean, meaning: string, ...aliases: string[]): Supported<boolean> =>
  option(boolean, String(byDefault), meaning, ...aliases);
const unset = (meaning: string, ...aliases: string[]): Supported<string | undefined> =>
  option(optional(text), "", meaning, ...aliases);
/** oslo.config reads an empty number as none at all. */
export const number = (
  type: types.Type<number>,
  byDefault: number,
  meaning: string,
  ...aliases: string[]
): Supported<number> =>
  option((value) => (value === "" ? byDefault : type(value)), String(byDefault), meaning, ...aliases);
const seconds = (min: number): types.Type<number> => integer(min, types.MAX_SECONDS);
const extensions = (names: readonly string[]): Supported<string[]> =>
  option(neutron.extensions(names), "", `Only ${names.join(", ")}. Any other is refused`);
const BOTH_WAYS = ["egress", "ingress"];
const INVENTORY = "allocation_ratio:1.0,min_unit:1,step_size:1,reserved:0";

// prettier-ignore
export const CORE_OPTIONS = {
  "[DEFAULT] host": option(optional(types.host), "", "The name that ports are bound to. Unset: the machine's host name"),
  "[DEFAULT] transport_url": option(parseTransportUrl, "rabbit://", "The brokers, their credentials and the virtual host"),
  "[DEFAULT] control_exchange": option(text, "neutron", "The server's topic exchange"),
  "[DEFAULT] rpc_response_timeout": number(seconds(1), 60, "Seconds to wait for a reply"),
  "[DEFAULT] rpc_response_max_timeout": number(seconds(1), 600, "The most that this wait grows to"),
  "[DEFAULT] rpc_ping_enabled": flag(false, "Answer the call oslo_rpc_server_ping"),
  "[DEFAULT] debug": flag(false, "Log in detail"),
  "[DEFAULT] use_json": flag(false, "Log one JSON object a line"),
  "[DEFAULT] log_file": unset("Log to this file as well as to standard error", "[DEFAULT] logfile"),
  "[DEFAULT] log_dir": unset("The folder of the log file", "[DEFAULT] logdir"),
  "[DEFAULT] use_syslog": flag(false, "Log to syslog as well"),
  "[DEFAULT] syslog_log_facility": option(String, "LOG_USER", "The facility of those lines"),

  "[ovs] integration_bridge": option(deviceName, "br-int", "The bridge that guests are plugged into", "[ovs] ovs_integration_bridge"),
  "[ovs] tunnel_bridge": option(deviceName, "br-tun", "The bridge that holds the tunnels"),
  "[ovs] int_peer_patch_port": option(deviceName, "patch-tun", "The patch port on the integration bridge"),
  "[ovs] tun_peer_patch_port": option(deviceName, "patch-int", "The patch port on the tunnel bridge"),
  "[ovs] local_ip": option(optional(types.ip), "", "This host's tunnel endpoint"),
  "[ovs] bridge_mappings": option(neutron.bridgeMappings, "", "The bridge of each physical network"),
  "[ovs] datapath_type": option(choice("system", "netdev"), "system", "The kernel's datapath (system) or the userspace one (netdev)"),
  "[ovs] vhostuser_socket_dir": option(text, "/var/run/openvswitch", "Reported to the server"),
  "[ovs] bridge_mac_table_size": number(integer(0), 50000, "The most MAC addresses that a bridge learns. Each network has [a share](configuration.md#mac-learning)"),
  "[ovs] of_listen_address": option(types.ip, "127.0.0.1", "Where the Python agent would listen for OpenFlow"),
  "[ovs] of_listen_port": number(port, 6633, "Its port"),
  "[ovs] of_inactivity_probe": number(seconds(0), 10, "Seconds, for a new Controller row"),
  "[ovs] ovsdb_connection": option(neutron.ovsdbConnections, "tcp:127.0.0.1:6640", "Where ovsdb-server listens. The default falls back to db.sock"),
  "[ovs] ovsdb_timeout": number(seconds(1), 10, "Seconds to wait for ovsdb-server"),
  "[ovs] ssl_key_file": unset("The private key for an ssl: connection"),
  "[ovs] ssl_cert_file": unset("Its certificate"),
  "[ovs] ssl_ca_cert_file": unset("The authority that signed ovsdb-server's certificate"),
  "[ovs] igmp_snooping_enable": flag(false, "Send multicast only to ports that joined the group"),
  "[ovs] igmp_flood": flag(true, "With snooping, flood multicast to the other bridges. Unset: as the switch has it, and on a new host true"),
  "[ovs] igmp_flood_reports": flag(true, "With snooping, flood membership reports to the other bridges"),
  "[ovs] igmp_flood_unregistered": flag(true, "With snooping, flood groups that nobody joined. Unset: as the switch has it, and on a new host true"),
  "[ovs] resource_provider_bandwidths": option(neutron.rates("bridge", BOTH_WAYS), "", "Reported for Placement"),
  "[ovs] resource_provider_inventory_defaults": option(neutron.inventory, INVENTORY, "Reported for Placement"),
  "[ovs] resource_provider_hypervisors": option(types.dictionary("bridge:hypervisor", text), "", "Reported for Placement"),
  "[ovs] resource_provider_default_hypervisor": unset("Unset: the machine's full name, as libvirt finds it"),
  "[ovs] resource_provider_packet_processing_with_direction": option(neutron.rates("hypervisor", BOTH_WAYS), "", "Reported for Placement"),
  "[ovs] resource_provider_packet_processing_without_direction": option(neutron.rates("hypervisor", ["any"]), "", "Reported for Placement"),
  "[ovs] resource_provider_packet_processing_inventory_defaults": option(neutron.inventory, INVENTORY, "Reported for Placement"),

  "[agent] tunnel_types": option(types.list(choice(...TUNNEL_TYPES)), "", "Any of vxlan, gre and geneve"),
  "[agent] enable_distributed_routing": flag(false, "Distributed routers. With tunnels, needs l2_population"),
  "[agent] extensions": extensions([]),
  "[agent] report_interval": number(types.float(0, types.MAX_SECONDS), 30, "Seconds between heartbeats. 0: none"),
  "[agent] log_agent_heartbeats": flag(false, "Ask the server to log each heartbeat"),

  "[securitygroup] firewall_driver": option(neutron.firewallDriver, "", "openvswitch, iptables_hybrid or noop, or their class paths. Unset: noop. Any other is refused"),
  "[securitygroup] enable_security_group": flag(true, "Apply security groups"),
  "[securitygroup] permitted_ethertypes": option(neutron.ethertypes, "", "Ethertypes to let through besides IP and ARP"),

  "[oslo_messaging_rabbit] ssl": flag(false, "Use TLS", "[oslo_messaging_rabbit] rabbit_use_ssl"),
  "[oslo_messaging_rabbit] ssl_ca_file": unset("The authority that signed the broker's certificate", "[oslo_messaging_rabbit] kombu_ssl_ca_certs"),
  "[oslo_messaging_rabbit] ssl_cert_file": unset("The client's certificate", "[oslo_messaging_rabbit] kombu_ssl_certfile"),
  "[oslo_messaging_rabbit] ssl_key_file": unset("Its private key", "[oslo_messaging_rabbit] kombu_ssl_keyfile"),
  "[oslo_messaging_rabbit] ssl_enforce_hostname_verification": flag(true, "Check the name in the broker's certificate"),
  "[oslo_messaging_rabbit] rabbit_login_method": option(choice("AMQPLAIN", "PLAIN", "EXTERNAL"), "AMQPLAIN", "AMQPLAIN, PLAIN or EXTERNAL", "[DEFAULT] rabbit_login_method"),
  "[oslo_messaging_rabbit] kombu_compression": option(optional(choice("gzip")), "", "holdfast reads gzip, and sends uncompressed. Any other is refused"),
  "[oslo_messaging_rabbit] heartbeat_timeout_threshold": number(integer(0, 65535), 60, "Seconds of silence that end a connection. 0: no limit"),
  "[oslo_messaging_rabbit] amqp_durable_queues": flag(false, "Must match the server"),
  "[oslo_messaging_rabbit] amqp_auto_delete": flag(false, "Must match the server", "[DEFAULT] amqp_auto_delete"),
  "[oslo_messaging_rabbit] rabbit_ha_queues": flag(false, "Ask for mirrored queues", "[DEFAULT] rabbit_ha_queues"),
  "[oslo_messaging_rabbit] rabbit_quorum_queue": flag(false, "Topic queues are quorum queues. Must match the server"),
  "[oslo_messaging_rabbit] rabbit_quorum_delivery_limit": number(integer(0), 0, "A limit of quorum queues. 0: none"),
  "[oslo_messaging_rabbit] rabbit_quorum_max_memory_length": number(integer(0), 0, "A limit of quorum queues. 0: none", "[oslo_messaging_rabbit] rabbit_quroum_max_memory_length"),
  "[oslo_messaging_rabbit] rabbit_quorum_max_memory_bytes": number(integer(0), 0, "A limit of quorum queues. 0: none", "[oslo_messaging_rabbit] rabbit_quroum_max_memory_bytes"),
  "[oslo_messaging_rabbit] rabbit_transient_quorum_queue": flag(false, "So are reply and fanout queues. Must match the server"),
  "[oslo_messaging_rabbit] rabbit_transient_queues_ttl": number(integer(0), 1800, "Seconds that an unused reply or fanout queue is kept"),
  "[oslo_messaging_rabbit] rabbit_stream_fanout": flag(false, "Read fanouts from streams"),
  "[oslo_messaging_rabbit] rabbit_qos_prefetch_count": number(integer(0, 65535), 0, "The most messages in flight. 0: no limit"),
  "[oslo_messaging_rabbit] use_queue_manager": flag(false, "Give queues names that outlast a restart"),
  "[oslo_messaging_rabbit] hostname": unset("Part of those names. Unset: the machine's host name"),
  "[oslo_messaging_rabbit] processname": option(text, PYTHON_AGENT, "Part of those names"),

  "[ml2] tunnelled_network_rp_name": option(text, "rp_tunnelled", "Stands for the tunnels in resource_provider_bandwidths"),

  "[holdfast] restore_saved_state": flag(false, "Save the flows, and put them back where the switch has none and the server cannot be reached"),
  "[holdfast] metrics_address": option(optional(types.endpoint()), "", "HOST:PORT for metrics and health checks. Unset: off"),
};

/** By name, such as `[ovs] local_ip`. */
export type OptionTable = Readonly<Record<string, Supported<unknown>>>;

/** @public A feature adds the type of its table here, which gives its options their types in `Values`. */
export interface OptionTables {
  core: typeof CORE_OPTIONS;
}

export type OptionName = { [Owner in keyof OptionTables]: keyof OptionTables[Owner] }[keyof OptionTables];
export type ValueOf<Name extends OptionName> = ReturnType<
  Extract<OptionTables[keyof OptionTables], Record<Name, Supported<unknown>>>[Name]["type"]
>;

export interface FeatureOptions {
  /** The options that only this feature reads. */
  readonly options?: OptionTable;
  /** The name that `[agent] extensions` accepts for it, and that `report_state` lists while it is enabled. */
  readonly extension?: string;
}

export function supportedOptions(features: readonly FeatureOptions[]): OptionTable {
  const core = { ...CORE_OPTIONS, "[agent] extensions": extensions(features.flatMap((each) => each.extension ?? [])) };
  return features.reduce((all, { options }) => ({ ...all, ...options }), core);
}

export interface Unsupported {
  /** What happens when one is set: nothing, a warning, or the end of the start. False and empty count as not set. */
  readonly treatment: "ignored" | "warned" | "refused";
  readonly why: string;
  readonly options: readonly string[];
}

function group(treatment: Unsupported["treatment"], why: string, sections: Record<string, string>): Unsupported {
  const options = Object.entries(sections).flatMap(([section, names]) =>
    names.split(/\s+/).map((name) => `[${section}] ${name}`),
  );
  return { treatment, why, options };
}

export const UNSUPPORTED: readonly Unsupported[] = [
  group("refused", "holdfast reads options only from files, the environment and the command line", {
    DEFAULT: "config_source",
  }),

  group("warned", "FIPS mode is set for the whole system, and current releases of oslo.messaging ignore this too", {
    oslo_messaging_rabbit: "ssl_enforce_fips_mode",
  }),
  group("warned", "holdfast never empties a bridge at start, since that would cut the guests off", {
    agent: "drop_flows_on_start",
  }),
  group("warned", "holdfast cannot read Python's logging configuration", { DEFAULT: "log_config_append log_config" }),

  group("ignored", "holdfast always behaves as if these were true", {
    agent: "explicitly_egress_direct",
    oslo_messaging_rabbit: "enable_cancel_on_failover",
  }),
  group("ignored", "holdfast follows events and does not poll", {
    agent: "polling_interval minimize_polling ovsdb_monitor_respawn_interval",
  }),
  group("ignored", "holdfast chooses its own batches, retries and time-outs here", {
    DEFAULT: `rpc_resources_processing_step rpc_conn_pool_size conn_pool_min_size conn_pool_ttl
      executor_thread_pool_size rpc_thread_pool_size`,
    ovs: "of_connect_timeout of_request_timeout openflow_processed_per_port",
    agent: "quitting_rpc_timeout",
    oslo_messaging_rabbit: `heartbeat_rate heartbeat_in_pthread kombu_reconnect_delay kombu_reconnect_splay
      kombu_failover_strategy kombu_missing_consumer_retry_timeout kombu_reconnect_timeout rabbit_retry_interval
      rabbit_retry_backoff rabbit_interval_max direct_mandatory_flag rpc_conn_pool_size conn_pool_min_size conn_pool_ttl`,
  }),
  group("ignored", "holdfast negotiates TLS 1.2 or later", { oslo_messaging_rabbit: "ssl_version kombu_ssl_version" }),
  group("ignored", "holdfast chooses how a bandwidth limit is enforced", { ovs: "qos_meter_bandwidth" }),
  group("ignored", "holdfast sends no VLAN tag to or from tap-meta", { metadata: "provider_vlan_id" }),
  group("ignored", "holdfast needs no root helper, and restarts its one daemon, the metadata proxy, by itself", {
    agent: `root_helper root_helper_daemon use_helper_for_ns_read check_child_processes_interval
      check_child_processes_action kill_scripts_path`,
  }),
  group("ignored", "holdfast has one log format and one level of detail, and leaves rotation to logrotate", {
    DEFAULT: `use_stderr use_eventlog watch_log_file log_date_format log_color
      log_rotate_interval log_rotate_interval_type log_rotation_type max_logfile_count max_logfile_size_mb
      logging_context_format_string logging_default_format_string logging_debug_format_suffix logging_exception_prefix
      logging_user_identity_format default_log_levels publish_errors instance_format instance_uuid_format
      rate_limit_interval rate_limit_burst rate_limit_except_level fatal_deprecations`,
    ovs: "ovsdb_debug",
  }),
  group("ignored", "holdfast applies security groups in the switch, under the iptables_hybrid driver too", {
    agent: "comment_iptables_rules debug_iptables_rules use_random_fully",
    securitygroup: "enable_ipset",
  }),
  group("ignored", "Only an extension that holdfast refuses would use these", {
    DEFAULT: "global_physnet_mtu",
    dns_forwarder: "upstream_dns_server_ports upstream_dns_query_timeout client_dns_server_ports",
  }),
  group("ignored", "The Python agent does not use these either, or no longer does", {
    ovs: "of_interface ovsdb_interface use_veth_interconnection enable_tunneling",
    agent: "veth_mtu availability_zone prevent_arp_spoofing agent_type",
  }),
];

/** `[ovs] local_ip` as `ovs` and `local_ip`. */
export function splitOption(option: string): [section: string, name: string] {
  const end = option.indexOf("] ");
  return [option.slice(1, end), option.slice(end + 2)];
}

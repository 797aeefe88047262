// The configuration once it is resolved and checked.
import type { TunnelType } from "../model/objects.js";
import type { Ip } from "../model/values.js";

export interface TlsFiles {
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
}

export interface BrokerHost {
  readonly host: string;
  readonly port: number;
  readonly username: string;
  readonly password: string;
}

/** `transport_url` and `[oslo_messaging_rabbit]`. */
export interface MessagingSettings {
  readonly hosts: readonly BrokerHost[];
  readonly vhost: string;
  readonly exchange: string;
  readonly tls?: TlsFiles & { readonly checkHostName: boolean };
  readonly loginMethod: "AMQPLAIN" | "PLAIN" | "EXTERNAL";
  readonly heartbeatSeconds: number;
  readonly responseTimeoutSeconds: number;
  readonly maxResponseTimeoutSeconds: number;
  readonly durableQueues: boolean;
  readonly autoDelete: boolean;
  readonly haQueues: boolean;
  readonly quorumQueues: boolean;
  readonly quorumLimits: { readonly deliveries: number; readonly length: number; readonly bytes: number };
  readonly transientQuorumQueues: boolean;
  readonly transientQueueTtlSeconds: number;
  readonly streamFanout: boolean;
  readonly queueManager?: { readonly hostname: string; readonly processname: string };
  readonly prefetch: number;
  /** `rpc_ping_enabled`. */
  readonly answersPing: boolean;
}

export interface OvsdbSettings {
  /** `tcp:HOST:PORT`, `ssl:HOST:PORT` or `unix:PATH`, to be tried in this order. */
  readonly connections: readonly string[];
  readonly tls?: TlsFiles;
  readonly timeoutSeconds: number;
}

export interface BridgeSettings {
  readonly integration: string;
  readonly tunnel: string;
  /** `int_peer_patch_port`, which is on br-int. */
  readonly patchToTunnel: string;
  /** `tun_peer_patch_port`, which is on br-tun. */
  readonly patchFromTunnel: string;
  /** The bridge of each physical network, in the order given. */
  readonly mappings: ReadonlyMap<string, string>;
  /** The mapped bridges that lead only to this host, and so need no uplink. */
  readonly hostOnly?: readonly string[];
  readonly datapathType: "system" | "netdev";
  readonly macTableSize: number;
  /** Where the Python agent listens for OpenFlow. */
  readonly controller: { readonly address: Ip; readonly port: number; readonly inactivityProbeSeconds: number };
  readonly igmp: {
    readonly snooping: boolean;
    /** Before 2024.1 Neutron lacks this and `floodUnregistered`, and floods. So unless set, both stay as found. */
    readonly flood?: boolean;
    readonly floodReports: boolean;
    readonly floodUnregistered?: boolean;
  };
}

/** The tunnels feature adds the fields that only it reads. */
export interface TunnelSettings {
  /** Never empty. */
  readonly types: readonly TunnelType[];
  readonly localIp: Ip;
}

export interface FirewallSettings {
  readonly driver: "openvswitch" | "iptables_hybrid" | "noop";
  /** False where noop is only the default. */
  readonly driverNamed: boolean;
  /** `enable_security_group`. */
  readonly enabled: boolean;
  readonly permittedEthertypes: readonly number[];
}

export interface LogSettings {
  readonly debug: boolean;
  readonly json: boolean;
  readonly file?: string;
  /** Its number. Absent without `use_syslog`. */
  readonly syslogFacility?: number;
}

export interface CoreSettings {
  readonly host: string;
  readonly log: LogSettings;
  readonly messaging: MessagingSettings;
  readonly ovsdb: OvsdbSettings;
  /** `OVS_RUNDIR`: where Open vSwitch keeps its sockets. */
  readonly ovsRunDirectory: string;
  /** `RUNTIME_DIRECTORY`: where holdfast keeps its own. */
  readonly runtimeDirectory: string;
  /** `STATE_DIRECTORY`. */
  readonly stateDirectory: string;
  readonly bridges: BridgeSettings;
  readonly firewall: FirewallSettings;
  readonly distributedRouting: boolean;
  /** 0: no heartbeats. */
  readonly reportIntervalSeconds: number;
  /** What the agent only passes on in `report_state`, by the server's keys: the vhost-user folder, Placement. */
  readonly reported: Readonly<Record<string, unknown>>;
  readonly restoreSavedState: boolean;
  /** `[holdfast] metrics_address`. */
  readonly metrics?: { readonly host: string; readonly port: number };
}

/** A feature adds its own fields to this interface, and fills them in `configure`. */
export interface Settings extends CoreSettings {
  readonly tunnels?: TunnelSettings;
}

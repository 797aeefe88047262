// What the agent answers, and so what `--json` prints. docs/commands.md promises these shapes: add keys, change none.
// Every key is always there. What is unknown or does not apply is null, and times are ISO 8601 in UTC.

type PhaseName = "holding" | "syncing" | "out-of-sync" | "in-sync";
export const PORT_STATES = ["unwired", "wiring", "wired", "installed", "up"] as const;
export type PortStateName = (typeof PORT_STATES)[number];
export const PROBLEM_KINDS = ["overridden", "set-aside", "overdue"] as const;

export const DROP_REASONS = [
  ...["no-ingress-rule", "no-egress-rule", "spoofed-source", "invalid-connection"],
  ...["not-wired", "forbidden", "over-limit"],
] as const;
export type DropReasonName = (typeof DROP_REASONS)[number];
export const TROUBLE_KINDS = ["uplink", "underlay", "route"] as const;

/** Something of the host's, outside the flows, that loses packets. */
export interface Trouble {
  readonly kind: (typeof TROUBLE_KINDS)[number];
  /** A mapped bridge, the local tunnel endpoint or a tunnel peer. */
  readonly subject: string;
  readonly reason: string;
}

export interface Connection {
  readonly connected: boolean;
  /** Why not. */
  readonly reason: string | null;
}

export interface BridgeStatus {
  readonly name: string;
  readonly connected: boolean;
  /** Null until this run has replaced its predecessor's flows. */
  readonly cookie: string | null;
  readonly flows: number;
  readonly staleFlows: number;
  readonly foreignFlows: number;
}

export interface Status {
  readonly version: string;
  readonly host: string;
  readonly pid: number;
  readonly startedAt: string;
  /** False while the agent's loop is stuck. No outage around it makes this false. */
  readonly live: boolean;
  readonly phase: PhaseName;
  readonly reason: string | null;
  readonly lastSync: string | null;
  /** Null unless the host runs on saved state. `from` is when that state was last known to be current. */
  readonly savedState: { readonly since: string; readonly from: string } | null;
  readonly broker: Connection & { readonly address: string | null };
  readonly server: Connection;
  readonly switch: Connection & { readonly version: string | null };
  readonly bridges: readonly BridgeStatus[];
  readonly ports: Readonly<Record<PortStateName | "total", number>>;
  /** The first few ports that are not up, the furthest from it first. */
  readonly waiting: readonly Pick<PortStatus, "id" | "interface" | "state" | "reason">[];
  readonly setAside: readonly { readonly owner: string; readonly reason: string }[];
  /** Each keeps the host from being in sync. There are five of a kind at most. */
  readonly problems: readonly { readonly kind: (typeof PROBLEM_KINDS)[number]; readonly reason: string }[];
  readonly repairs: number;
  /** They have no part in the phase, since the agent has done all that it can. */
  readonly troubles: readonly Trouble[];
  /** Configuration files that say something else than they did at the start. */
  readonly changedFiles: readonly string[];
}

export interface PortStatus {
  /** The interface's `iface-id`. */
  readonly id: string;
  readonly interface: string;
  readonly ofport: number | null;
  readonly ifaceIdVer: string | null;
  readonly state: PortStateName;
  /** Null only in the state `up`. */
  readonly reason: string | null;
  readonly networkId: string | null;
  readonly segment: {
    readonly type: string;
    readonly physnet: string | null;
    readonly segmentationId: number | null;
  } | null;
  readonly localVlan: number | null;
  readonly name: string | null;
  readonly deviceOwner: string | null;
  /** The instance or the router. */
  readonly deviceId: string | null;
  readonly mac: string | null;
  readonly addresses: readonly string[];
  readonly addressPairs: readonly { readonly mac: string; readonly cidr: string }[];
  readonly protection: "stateful" | "stateless" | "anti-spoofing" | "none" | null;
  readonly groups: readonly string[];
  /** The qbr bridge between the guest and the switch, if it is plugged for the iptables_hybrid driver. */
  readonly linuxBridge: string | null;
  /** Null if its connections are tracked in its local VLAN's zone. */
  readonly conntrackZone: number | null;
  /** The parts of the port, its groups and its QoS policy that cannot be used. The port runs without them. */
  readonly leftOut: readonly { readonly what: string; readonly reason: string }[];
}

export interface PortWait {
  readonly id: string;
  readonly installed: boolean;
  /** Null if no interface has this id. */
  readonly state: PortStateName | null;
  /** Why it is not installed. */
  readonly reason: string | null;
}

export interface FlowLine {
  readonly bridge: string;
  readonly table: number;
  readonly tableName: string | null;
  readonly priority: number;
  readonly match: string;
  readonly actions: string;
  /** `missing` is holdfast's own, but not on the switch. `stale` is a predecessor's, before the first swap. */
  readonly kind: "own" | "missing" | "learned" | "stale" | "foreign";
  readonly owner: string | null;
  readonly purpose: string | null;
}

export interface Packet {
  readonly protocol: string;
  readonly source: { readonly mac: string; readonly address: string; readonly port: number | null };
  readonly destination: { readonly mac: string; readonly address: string; readonly port: number | null };
}

interface RuleLine {
  readonly id: string;
  readonly groupId: string;
  /** Such as `ingress IPv4 tcp 22 from 192.0.2.0/24`. */
  readonly text: string;
}

/** One port's security groups, as applied to the packet. */
export interface Filtering {
  readonly portId: string;
  readonly direction: "ingress" | "egress";
  readonly groups: readonly string[];
  readonly allowedBy: RuleLine | null;
  /** If no rule allows it: those of this direction and IP version, none of which matched. */
  readonly tried: readonly RuleLine[];
}

export interface Output {
  /** For `agent`, `interface` names the extension that answers the packet. */
  readonly kind: "port" | "tunnel" | "interface" | "agent";
  readonly bridge: string;
  readonly interface: string;
  readonly portId: string | null;
  /** A tunnel's far end. */
  readonly peer: string | null;
  /** The frame's tag on that interface, such as a subport's. */
  readonly vlan: number | null;
}

/** One port's QoS policy, as applied to the packet. */
export interface Shaping {
  readonly portId: string;
  readonly direction: "ingress" | "egress";
  readonly dscp: number | null;
  readonly maxKbps: number | null;
  readonly maxPps: number | null;
}

export interface TraceStep extends Omit<FlowLine, "kind"> {
  /** What the switch remarks on the actions. */
  readonly notes: readonly string[];
}

/** The port at the other end of a traced packet, if it is on another host. */
export interface RemoteEnd {
  readonly portId: string;
  readonly host: string;
  readonly status: string;
  /** Traces the same packet on that host. */
  readonly command: readonly string[];
}

export interface Trace {
  readonly portId: string;
  readonly direction: "ingress" | "egress";
  readonly packet: Packet;
  /** `unknown`: the switch allows the packet, but something outside it may not. */
  readonly verdict: "allowed" | "dropped" | "unknown";
  readonly reason: string;
  /** Whether the packet is the reply to the one that was described. */
  readonly reply: boolean;
  /** Where the packet is lost although no flow drops it. This changes neither the verdict nor the exit code. */
  readonly lost: string | null;
  /** The `openstack` command that would let it through. */
  readonly toAllow: string | null;
  readonly remote: RemoteEnd | null;
  /** The ports of a router on this host that lie on its way. */
  readonly via: readonly string[];
  readonly filters: readonly Filtering[];
  readonly qos: readonly Shaping[];
  readonly outputs: readonly Output[];
  readonly steps: readonly TraceStep[];
  /** The same trace, for ovs-appctl. */
  readonly command: readonly string[];
  /** And its second half, from the router on. */
  readonly onwardCommand: readonly string[] | null;
}

export interface BridgePlan {
  readonly name: string;
  /** How many flows get a new cookie and nothing else. */
  readonly kept: number;
  readonly add: readonly string[];
  readonly remove: readonly string[];
  /** Those of `remove` that no agent has written. */
  readonly handAdded: readonly string[];
}

export interface PortPlan {
  readonly id: string;
  readonly interface: string;
  readonly action: "keep" | "wire" | "retag" | "unwire" | "leave" | "hold";
  readonly localVlan: { readonly before: number | null; readonly after: number | null };
  readonly reason: string | null;
}

export interface RowPlan {
  readonly action: "add" | "change" | "remove";
  readonly kind: "bridge" | "port" | "qos" | "queue" | "meter" | "manager";
  readonly name: string;
  readonly detail: string;
}

export interface Plan {
  /** Whose flows br-int has now. */
  readonly found: "holdfast" | "other" | "none";
  /** Why a start would hold, and so change no flow. */
  readonly hold: string | null;
  readonly bridges: readonly BridgePlan[];
  readonly ports: readonly PortPlan[];
  readonly rows: readonly RowPlan[];
  readonly notes: readonly string[];
}

export interface UnpluggedPort extends Pick<PortStatus, "id" | "name" | "deviceId" | "addresses"> {
  readonly networkId: string;
  readonly deviceOwner: string;
  readonly mac: string;
  /** On the server. */
  readonly status: string;
  readonly vifType: string;
}

export interface DropSample {
  readonly time: string;
  /** The addresses of a frame that is neither IP nor ARP are empty. */
  readonly packet: Packet;
  /** It is a reply or an error, of a connection whose first packet no rule would allow now. */
  readonly established: boolean;
  readonly toAllow: string | null;
}

/** What one port has lost for one reason. */
export interface Drops {
  readonly portId: string;
  readonly reason: DropReasonName;
  readonly packets: number;
  /** Oldest first. */
  readonly periods: readonly { readonly from: string; readonly to: string; readonly packets: number }[];
  /** Newest first. */
  readonly samples: readonly DropSample[];
}

/** For the metrics: since the agent started. */
export type DropTotals = ReadonlyMap<DropReasonName, number>;

export interface HistoryEntry {
  readonly time: string;
  /** As in the JSON log. */
  readonly event: string;
  readonly portId: string | null;
  readonly groupId: string | null;
  readonly message: string;
}

export interface TunnelPeer {
  readonly address: string;
  readonly type: string;
  readonly interface: string;
}

export interface PeerProbe {
  readonly address: string;
  readonly verdict: "good" | "small-mtu" | "unreachable";
  readonly reason: string | null;
  readonly roundTripMs: number | null;
  /** The largest packet that was answered, in bytes. */
  readonly pathMtu: number | null;
}

/** What the agent tells `restart-switch`. */
export interface SwitchRestart {
  /** Differs from one run of the agent to the next. */
  readonly run: string;
  /** Why the agent could not carry a restart now. */
  readonly refusal: string | null;
  /** What is left to do of a restart. */
  readonly pending: string | null;
  readonly waitIsSet: boolean;
  /** How many restarts have had their flows back before the daemon resumed, and how many have not. */
  readonly covered: number;
  readonly uncovered: number;
  /** For the command to remove `flow-restore-wait`, should the agent end. */
  readonly ovsdb: {
    readonly connections: readonly string[];
    readonly tls?: { readonly caFile?: string; readonly certFile?: string; readonly keyFile?: string };
    readonly timeoutSeconds: number;
  };
}

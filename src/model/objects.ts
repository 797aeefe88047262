// Neutron's objects, cut down to what wiring depends on. All are immutable: a change replaces the object.
import type { Cidr, Family, Ip, Mac, Uuid } from "./values.js";

export const TUNNEL_TYPES = ["vxlan", "gre", "geneve"] as const;
export type TunnelType = (typeof TUNNEL_TYPES)[number];
export const DIRECTIONS = ["ingress", "egress"] as const;
export type Direction = (typeof DIRECTIONS)[number];

export type Segment =
  | { readonly type: "local" }
  | { readonly type: "flat"; readonly physnet: string }
  | { readonly type: "vlan"; readonly physnet: string; readonly segmentationId: number }
  | { readonly type: TunnelType; readonly segmentationId: number }
  /** A type from an out-of-tree driver, as the upper levels of a hierarchical binding may have. */
  | { readonly type: "other"; readonly name: string };

export interface Binding {
  readonly host: string;
  /** False for the target of a live migration, until it is activated. */
  readonly active: boolean;
  /** `ovs`, `vhostuser`, `unbound`, `binding_failed`, `distributed`, or another driver's. */
  readonly vifType: string;
  readonly vnicType: string;
  /** `migrating_to` of the profile. */
  readonly migratingTo?: string;
  /** `iface-id-ver` of the profile. A value that is not a string is kept as its JSON text. */
  readonly version?: string;
}

/** A distributed router's port has one of these for each host that it is on. */
interface DistributedBinding {
  readonly host: string;
  readonly status: string;
  readonly vifType: string;
}

export interface FixedIp {
  readonly subnetId: Uuid;
  readonly ip: Ip;
}

export interface AddressPair {
  readonly mac: Mac;
  readonly cidr: Cidr;
}

/** One of a port's `extra_dhcp_opts`, as the tenant wrote it. */
export interface DhcpOption {
  readonly name: string;
  readonly value: string;
  readonly family: Family;
}

export interface Port {
  readonly id: Uuid;
  readonly revision: number;
  readonly networkId: Uuid;
  readonly mac: Mac;
  readonly adminUp: boolean;
  readonly status: string;
  readonly deviceOwner: string;
  /** The guest or the router that it belongs to. */
  readonly deviceId?: string;
  /** The tenant's own text. */
  readonly name?: string;
  readonly projectId?: string;
  readonly fixedIps: readonly FixedIp[];
  readonly addressPairs: readonly AddressPair[];
  /** Absent if it has none. */
  readonly dhcpOptions?: readonly DhcpOption[];
  readonly portSecurity: boolean;
  /** Sorted. */
  readonly groupIds: readonly Uuid[];
  readonly qosPolicyId?: Uuid;
  readonly bindings: readonly Binding[];
  readonly distributedBindings: readonly DistributedBinding[];
  /** By host: the segment of that host's highest binding level. */
  readonly segments: ReadonlyMap<string, Segment>;
}

export interface Network {
  readonly id: Uuid;
  readonly revision: number;
  readonly qosPolicyId?: Uuid;
  readonly segments: readonly Segment[];
}

export type Remote =
  | { readonly kind: "any" }
  | { readonly kind: "prefix"; readonly cidr: Cidr }
  | { readonly kind: "group" | "address-group"; readonly id: Uuid };

export interface Rule {
  readonly id: Uuid;
  readonly direction: Direction;
  readonly family: Family;
  /** The IP protocol number, with names resolved. Absent: any. */
  readonly protocol?: number;
  /** `port_range_min` and `port_range_max`: ports, or the ICMP type and code. */
  readonly min?: number;
  readonly max?: number;
  readonly remote: Remote;
}

export interface SecurityGroup {
  readonly id: Uuid;
  readonly stateful: boolean;
  /** Sorted by id, and current: rule pushes are folded in. */
  readonly rules: readonly Rule[];
}

/** One address that a remote group or an address group stands for. */
export interface Member {
  readonly cidr: Cidr;
  /** Only for an address pair of /0, which admits its MAC rather than everybody. */
  readonly mac?: Mac;
}

export type QosRule =
  | { readonly kind: "bandwidth-limit"; readonly direction: Direction; readonly kbps: number; readonly burstKb: number }
  | {
      readonly kind: "packet-rate-limit";
      readonly direction: Direction;
      readonly kpps: number;
      readonly burstK: number;
    }
  | { readonly kind: "minimum-bandwidth"; readonly direction: Direction; readonly kbps: number }
  | { readonly kind: "dscp"; readonly mark: number };

export interface QosPolicy {
  readonly id: Uuid;
  readonly rules: readonly QosRule[];
}

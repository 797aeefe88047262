// The host as it should be: all that the pipeline compiles.
import type { Settings } from "../config/settings.js";
import type { Cloud, LeftOut } from "./cloud.js";
import type { FdbTable } from "./fdb.js";
import type { AddressPair, FixedIp, Segment, TunnelType } from "./objects.js";
import { remembered } from "./same.js";
import type { Curtailed } from "./share.js";
import type { SwitchView } from "./switch.js";
import type { Ip, Mac, Uuid } from "./values.js";

export type LocalSegment = Exclude<Segment, { type: "other" }>;
export type TunnelSegment = Extract<Segment, { type: TunnelType }>;

export type Protection =
  /** Security groups, with or without connection tracking, and a check of every source address. */
  | "stateful"
  | "stateless"
  /** What the noop driver does: checks of the source MAC, ARP and neighbour advertisements. */
  | "anti-spoofing"
  | "none";

export type Role =
  /** The port's active binding is on this host. */
  | "bound"
  /** This host is the target of its live migration. */
  | "incoming"
  /** It is bound elsewhere but may be plugged here too, as the ports of a standby router are. */
  | "standby";

/** All that one port's flows depend on, apart from its network's local VLAN. */
export interface Wiring {
  readonly portId: Uuid;
  /** `NO_DEVICE` on the target of a migration, until the hypervisor has made the tap. */
  readonly ofport: number;
  readonly version?: string;
  readonly role: Role;
  readonly networkId: Uuid;
  readonly segment: LocalSegment;
  readonly deviceOwner: string;
  readonly mac: Mac;
  readonly fixedIps: readonly FixedIp[];
  readonly addressPairs: readonly AddressPair[];
  readonly protection: Protection;
  /** Empty unless it is filtered. */
  readonly groupIds: readonly Uuid[];
  /** These two are absent unless the port asks for more than its share of the switch. */
  readonly curtailed?: Curtailed;
  readonly leftOut?: readonly LeftOut[];
}

/** One segment of a network, on this host. */
export interface LocalNetwork {
  readonly networkId: Uuid;
  readonly segment: LocalSegment;
  readonly localVlan: number;
  readonly ports: readonly Wiring[];
}

export type HostSettings = Pick<Settings, "host" | "bridges" | "tunnels" | "firewall" | "distributedRouting">;

export interface Host {
  readonly settings: HostSettings;
  readonly view: SwitchView;
  readonly cloud: Cloud;
  readonly networks: readonly LocalNetwork[];
  /** For each tunnel network, by `tunnelKey`: who is behind which endpoint. */
  readonly remotes: ReadonlyMap<string, FdbTable>;
  /** The endpoints that need a tunnel port. */
  readonly peers: ReadonlyMap<TunnelType, ReadonlySet<Ip>>;
  /** Whether `peers` is the server's word for every network, so that other tunnel ports can go. */
  readonly peersComplete: boolean;
}

export function isTunnel(segment: Segment): segment is TunnelSegment {
  return segment.type === "vxlan" || segment.type === "gre" || segment.type === "geneve";
}

export function tunnelKey(segment: TunnelSegment): string {
  return `${segment.type}/${segment.segmentationId}`;
}

export function describeSegment(segment: LocalSegment): string {
  const physnet = "physnet" in segment ? ` on ${segment.physnet}` : "";
  return `${segment.type}${"segmentationId" in segment ? ` ${segment.segmentationId}` : ""}${physnet}`;
}

/** Ports with equal keys share a local VLAN. */
export const networkKey = remembered(
  ({ networkId, segment }: Pick<Wiring, "networkId" | "segment">): string =>
    `${networkId} (${describeSegment(segment)})`,
);

/** The ofport that ovs-vswitchd gives an interface whose device it cannot open. */
export const NO_DEVICE = -1;

/** A port without one has its network and its groups on the switch, and no flow of its own. */
export function hasDevice({ ofport }: Wiring): boolean {
  return ofport !== NO_DEVICE;
}

export function isFiltered(port: Wiring): boolean {
  return port.protection === "stateful" || port.protection === "stateless";
}

/** Router, DHCP and other ports of Neutron's own agents. */
export function isNetworkOwned(port: { readonly deviceOwner: string }): boolean {
  return port.deviceOwner.startsWith("network:");
}

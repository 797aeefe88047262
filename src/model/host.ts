// The host as it should be: all that the pipeline compiles.
import type { Settings } from "../config/settings.js";
import type { Resources, LeftOut } from "./resources.js";
import type { Port, Segment, TunnelType } from "./objects.js";
import { remembered } from "./same.js";
import type { Curtailed } from "./filter-limits.js";
import type { SwitchView } from "./switch.js";
import type { Mac, Uuid } from "./values.js";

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
export interface PortConfig extends Pick<Port, "networkId" | "deviceOwner" | "mac" | "fixedIps" | "addressPairs"> {
  readonly portId: Uuid;
  /** `NO_DEVICE` on the target of a migration, until the hypervisor has made the tap. */
  readonly ofport: number;
  readonly version?: string;
  readonly role: Role;
  readonly segment: LocalSegment;
  readonly protection: Protection;
  /** Empty unless it is filtered. */
  readonly groupIds: readonly Uuid[];
  /** These two are absent unless the port asks for more than its share of the switch. */
  readonly curtailed?: Curtailed;
  readonly leftOut?: readonly LeftOut[];
}

/** The local VLAN of one segment of a network. */
export interface VlanMapping {
  readonly networkId: Uuid;
  readonly segment: LocalSegment;
  readonly localVlan: number;
}

export interface LocalNetwork extends VlanMapping {
  readonly ports: readonly PortConfig[];
}

export type HostSettings = Pick<Settings, "host" | "bridges" | "tunnels" | "firewall" | "distributedRouting">;

export interface Host {
  readonly settings: HostSettings;
  readonly view: SwitchView;
  readonly resources: Resources;
  readonly networks: readonly LocalNetwork[];
}

export function isTunnel(segment: Segment): segment is TunnelSegment {
  return segment.type === "vxlan" || segment.type === "gre" || segment.type === "geneve";
}

export function describeSegment(segment: LocalSegment): string {
  const physnet = "physnet" in segment ? ` on ${segment.physnet}` : "";
  return `${segment.type}${"segmentationId" in segment ? ` ${segment.segmentationId}` : ""}${physnet}`;
}

/** Ports with equal keys share a local VLAN. */
export const networkKey = remembered(
  ({ networkId, segment }: Pick<PortConfig, "networkId" | "segment">): string =>
    `${networkId} (${describeSegment(segment)})`,
);

/** The ofport that ovs-vswitchd gives an interface whose device it cannot open. */
export const NO_DEVICE = -1;

/** A port without one has its network and its groups on the switch, and no flow of its own. */
export function hasDevice({ ofport }: PortConfig): boolean {
  return ofport !== NO_DEVICE;
}

export function hasSecurityGroups({ firewall }: HostSettings): boolean {
  return firewall.driver !== "noop" && firewall.enabled;
}

export function isFiltered(port: Pick<PortConfig, "protection">): boolean {
  return port.protection === "stateful" || port.protection === "stateless";
}

export function macsOf({ mac, addressPairs }: PortConfig): Mac[] {
  return [...new Set([mac, ...addressPairs.map((pair) => pair.mac)])];
}

/** Router, DHCP and other ports of Neutron's own agents. */
export function isNetworkOwned(port: { readonly deviceOwner: string }): boolean {
  return port.deviceOwner.startsWith("network:");
}

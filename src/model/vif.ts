// The ports of br-int, as os-vif and Neutron's conventions describe them.
import type { Segment } from "./objects.js";
import { TUNNEL_TYPES } from "./objects.js";
import type { BridgeRow, Guard, InterfaceRow, PortRow } from "./switch.js";
import { parseUuid, type Uuid } from "./values.js";

export const DEAD_VLAN = 4095;
export const OFPORT_LOCAL = 65534;

/** Keys of external_ids: the last is br-int's, and the others are an Interface's. */
export const Key = {
  id: "iface-id",
  version: "iface-id-ver",
  installed: "holdfast-installed",
  installedAt: "holdfast-installed-ts",
  installedVersion: "holdfast-installed-ver",
  reported: "holdfast-reported",
  portChecksum: "holdfast-ports",
} as const;

/** An interface with an `iface-id`: a Neutron port, or something that claims to be one. */
export interface Vif {
  readonly row: PortRow;
  readonly interface: InterfaceRow;
  /** The `iface-id` as it is written. */
  readonly claim: string;
  /** Absent if the claim is no UUID. */
  readonly portId?: Uuid;
  readonly version?: string;
}

const vifs = new WeakMap<PortRow, Vif>();

export function vifOf(row: PortRow): Vif | undefined {
  const known = vifs.get(row);
  if (known) return known;
  for (const member of row.interfaces) {
    const claim = member.externalIds[Key.id];
    if (claim === undefined) continue;
    const vif = { row, interface: member, claim, portId: parseUuid(claim), version: member.externalIds[Key.version] };
    vifs.set(row, vif);
    return vif;
  }
  return undefined;
}

export function vifsOn(bridge: BridgeRow | undefined): Vif[] {
  return [...(bridge?.ports.values() ?? [])].map(vifOf).filter((vif) => vif !== undefined);
}

export function portIdsOf(found: readonly Vif[]): Set<Uuid> {
  return new Set(found.map((vif) => vif.portId).filter((id) => id !== undefined));
}

export function ofportOf(bridge: BridgeRow | undefined, name: string): number | undefined {
  return bridge?.ports.get(name)?.interfaces[0]?.ofport;
}

/** The port's local VLAN, if it has one. */
export function liveTag(row: PortRow): number | undefined {
  return row.tag !== undefined && row.tag > 0 && row.tag < DEAD_VLAN ? row.tag : undefined;
}

export function isMarked(vif: Vif): boolean {
  return vif.interface.externalIds[Key.installed] !== undefined;
}

/** Lets a write happen only while the Interface row still has this iface-id, iface-id-ver and ofport. */
export function guardOf(vif: Vif): Guard {
  const externalIds = { [Key.id]: vif.claim, [Key.version]: vif.version ?? null };
  return { interface: vif.interface.uuid, ofport: vif.interface.ofport, externalIds };
}

/** The segment that an agent wired this port to, if it did so for this network. */
export function recordedSegment(row: PortRow, networkId: Uuid): Segment | undefined {
  const { net_uuid: network, network_type: type, physical_network: physnet, segmentation_id: id } = row.otherConfig;
  if (liveTag(row) === undefined || network !== networkId) return undefined;
  if (type === "local") return { type };
  if (type === "flat" && physnet !== undefined) return { type, physnet };
  if (id === undefined || !/^\d{1,10}$/.test(id)) return undefined;
  const segmentationId = Number(id);
  if (type === "vlan" && physnet !== undefined && segmentationId < DEAD_VLAN) return { type, physnet, segmentationId };
  const tunnel = TUNNEL_TYPES.find((known) => known === type);
  return tunnel && { type: tunnel, segmentationId };
}

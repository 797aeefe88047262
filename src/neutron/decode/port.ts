import * as z from "zod";
import type { Binding, Member, Port } from "../../model/objects.js";
import { hostCidr, isEverywhere, type Uuid } from "../../model/values.js";
import * as is from "./check.js";
import { check, compact, type Decoded, isRecord, list, optional, sortedBy, versioned } from "./check.js";
import { segment } from "./network.js";
import { type Fields, fieldsOf, itemsOf, uuidOf } from "./primitive.js";

/** A free-form dict travels as JSON text. */
function parseDict(text: string): Fields | undefined {
  try {
    const dict: unknown = JSON.parse(text || "null") ?? {};
    return isRecord(dict) ? dict : undefined;
  } catch {
    return undefined;
  }
}

const binding = versioned(
  z.object({
    host: z.string(),
    status: z.enum(["ACTIVE", "INACTIVE"]),
    vif_type: z.string(),
    vnic_type: z.string(),
    profile: optional(is.parsed("a JSON object", parseDict)),
  }),
).transform(({ host, status, vif_type, vnic_type, profile = {} }): Binding => {
  const { migrating_to: target, "iface-id-ver": version } = profile;
  return compact({
    host,
    active: status === "ACTIVE",
    vifType: vif_type,
    vnicType: vnic_type,
    migratingTo: typeof target === "string" && target !== "" ? target : undefined,
    version: version === undefined || typeof version === "string" ? version : JSON.stringify(version),
  });
});

const distributedBinding = versioned(z.object({ host: z.string(), status: z.string(), vif_type: z.string() }));
const level = versioned(z.object({ host: z.string(), level: z.int(), segment: optional(segment) }));
const addresses = z.object({
  fixed_ips: list(versioned(z.object({ subnet_id: is.uuid, ip_address: is.ip }))),
  allowed_address_pairs: list(versioned(z.object({ mac_address: is.mac, ip_address: is.cidr }))),
  security_group_ids: list(is.uuid),
});

function addressesOf(fields: z.infer<typeof addresses>): Pick<Port, "groupIds" | "fixedIps" | "addressPairs"> {
  const fixedIps = fields.fixed_ips.map((each) => ({ subnetId: each.subnet_id, ip: each.ip_address }));
  const pairs = fields.allowed_address_pairs.map((each) => ({ mac: each.mac_address, cidr: each.ip_address }));
  return {
    groupIds: [...new Set(fields.security_group_ids)].sort(),
    fixedIps: sortedBy(fixedIps, (each) => each.ip),
    addressPairs: sortedBy(pairs, (each) => each.cidr + each.mac),
  };
}

const portFields = addresses.extend({
  id: is.uuid,
  revision_number: z.int(),
  network_id: is.uuid,
  mac_address: is.mac,
  admin_state_up: z.boolean(),
  status: z.string(),
  device_owner: z.string(),
  device_id: optional(z.string()),
  security: optional(versioned(z.object({ port_security_enabled: z.boolean() }))),
  qos_policy_id: optional(is.uuid),
  bindings: list(binding),
  distributed_bindings: optional(list(distributedBinding)),
  binding_levels: list(level),
});

function segmentsByHost(levels: readonly z.infer<typeof level>[]): Port["segments"] {
  const highest = new Map(levels.toSorted((a, b) => a.level - b.level).map((each) => [each.host, each.segment]));
  return new Map([...highest].flatMap(([host, found]) => (found === undefined ? [] : [[host, found] as const])));
}

const port = portFields.transform((fields): Port => {
  const distributed = (fields.distributed_bindings ?? []).map(({ vif_type, ...rest }) => ({
    ...rest,
    vifType: vif_type,
  }));
  return compact({
    id: fields.id,
    revision: fields.revision_number,
    networkId: fields.network_id,
    mac: fields.mac_address,
    adminUp: fields.admin_state_up,
    status: fields.status,
    deviceOwner: fields.device_owner,
    deviceId: fields.device_id === "" ? undefined : fields.device_id,
    ...addressesOf(fields),
    portSecurity: fields.security?.port_security_enabled ?? true,
    qosPolicyId: fields.qos_policy_id,
    bindings: sortedBy(fields.bindings, (each) => each.host),
    distributedBindings: sortedBy(distributed, (each) => each.host),
    segments: segmentsByHost(fields.binding_levels),
  });
});

export function decodePort(fields: Fields): Decoded<Port> {
  return check(port, fields);
}

/** All that a port means to the rules that name its groups. */
export interface Membership {
  readonly groupIds: readonly Uuid[];
  readonly members: readonly Member[];
}

export function membershipOf(port: Pick<Port, "groupIds" | "fixedIps" | "addressPairs">): Membership {
  const fixed = port.fixedIps.map(({ ip }) => ({ cidr: hostCidr(ip) }));
  const pairs = port.addressPairs.map(({ cidr, mac }) => (isEverywhere(cidr) ? { cidr, mac } : { cidr }));
  return { groupIds: port.groupIds, members: [...fixed, ...pairs] };
}

const membership = addresses.transform((fields) => membershipOf(addressesOf(fields)));

export function decodeMembership(fields: Fields): Decoded<Membership> {
  return check(membership, fields);
}

/** A cheap look at a port that is not decoded. */
export function groupIdsOf(fields: Fields): Uuid[] {
  return itemsOf(fields.security_group_ids).flatMap((id) => uuidOf(id) ?? []);
}

/** A cheap look at a port that is not decoded: is it bound to this host, or migrating to it? */
export function isBoundFor(host: string, fields: Fields): boolean {
  return [...itemsOf(fields.bindings), ...itemsOf(fields.distributed_bindings)].some((raw) => {
    const { host: bound, profile } = fieldsOf(raw) ?? {};
    if (bound === host) return true;
    return typeof profile === "string" && profile.includes("migrating_to") && parseDict(profile)?.migrating_to === host;
  });
}

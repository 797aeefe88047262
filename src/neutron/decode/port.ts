import * as z from "zod";
import { type LeftOut, lastGood } from "../../model/resources.js";
import type { AddressPair, Binding, DhcpOption, FixedIp, Member, Port } from "../../model/objects.js";
import { hostCidr, isEverywhere, type Uuid } from "../../model/values.js";
import * as is from "./check.js";
import { compact, type Decoded, list, optional, sortedBy, usable, versioned } from "./check.js";
import { isObject } from "../../util/json.js";
import { policyIdOf, segment } from "./network.js";
import { type Fields, fieldsOf, itemsOf, uuidOf } from "./primitive.js";
import { decode } from "./check.js";

const STRING_OR_NOT_FINITE = /("(?:[^"\\]|\\.)*")|NaN|-?Infinity/g;

/** A free-form dict travels as Python's JSON text, which has numbers that JSON lacks. */
export function parseDict(text: string): Fields | undefined {
  try {
    const json = text.replace(STRING_OR_NOT_FINITE, (word, string?: string) => string ?? `"${word}"`);
    const dict: unknown = JSON.parse(json || "null") ?? {};
    return isObject(dict) ? dict : undefined;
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
const addresses = z.object({ fixed_ips: is.parts, allowed_address_pairs: is.parts, security_group_ids: is.parts });
const fixedIp = versioned(z.object({ subnet_id: is.uuid, ip_address: is.ip })).transform((fields): FixedIp => ({
  subnetId: fields.subnet_id,
  ip: fields.ip_address,
}));
const pair = versioned(z.object({ mac_address: is.mac, ip_address: is.cidr })).transform((fields): AddressPair => ({
  mac: fields.mac_address,
  cidr: fields.ip_address,
}));
const dhcpOption = versioned(
  z.object({ opt_name: z.string(), opt_value: z.string(), ip_version: z.literal([4, 6]) }),
).transform((fields): DhcpOption => ({ name: fields.opt_name, value: fields.opt_value, family: fields.ip_version }));

type Addresses = Pick<Port, "groupIds" | "fixedIps" | "addressPairs">;

function addressesOf(fields: z.infer<typeof addresses>, leftOut: LeftOut[]): Addresses {
  const fixedIps = usable("a fixed IP", fixedIp, fields.fixed_ips, leftOut);
  const pairs = usable("an address pair", pair, fields.allowed_address_pairs, leftOut);
  return {
    groupIds: [...new Set(usable("a security group", is.uuid, fields.security_group_ids, leftOut))].sort(),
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
  name: z.string().optional().catch(undefined),
  project_id: optional(z.string()),
  dhcp_options: optional(is.parts),
  security: optional(versioned(z.object({ port_security_enabled: z.boolean() }))),
  qos_policy_id: z.unknown().optional(),
  bindings: list(binding),
  distributed_bindings: optional(list(distributedBinding)),
  binding_levels: list(level),
});

function segmentsByHost(levels: readonly z.infer<typeof level>[]): Port["segments"] {
  const highest = new Map(levels.toSorted((a, b) => a.level - b.level).map((each) => [each.host, each.segment]));
  return new Map([...highest].flatMap(([host, found]) => (found === undefined ? [] : [[host, found] as const])));
}

function portOf(fields: z.infer<typeof portFields>, leftOut: LeftOut[]): Port {
  const distributed = (fields.distributed_bindings ?? []).map(({ vif_type, ...rest }) => ({
    ...rest,
    vifType: vif_type,
  }));
  const dhcpOptions = usable("a DHCP option", dhcpOption, fields.dhcp_options ?? [], leftOut);
  return compact({
    id: fields.id,
    revision: fields.revision_number,
    networkId: fields.network_id,
    mac: fields.mac_address,
    adminUp: fields.admin_state_up,
    status: fields.status,
    deviceOwner: fields.device_owner,
    deviceId: fields.device_id === "" ? undefined : fields.device_id,
    name: fields.name || undefined,
    projectId: fields.project_id,
    ...addressesOf(fields, leftOut),
    dhcpOptions:
      dhcpOptions.length > 0 ? sortedBy(dhcpOptions, ({ name, family }) => name + String(family)) : undefined,
    portSecurity: fields.security?.port_security_enabled ?? true,
    qosPolicyId: policyIdOf(fields.qos_policy_id, leftOut),
    bindings: sortedBy(fields.bindings, (each) => each.host),
    distributedBindings: sortedBy(distributed, (each) => each.host),
    segments: segmentsByHost(fields.binding_levels),
  });
}

/** `before`, less whatever a record that cannot be read as a whole no longer allows. */
function withdrawn(before: Port, fields: Fields): Port {
  const now = lastGood(decode(addresses, fields, addressesOf)) ?? before;
  const kept = <T>(old: readonly T[], current: readonly T[]): T[] => {
    const texts = new Set(current.map((item) => JSON.stringify(item)));
    return old.filter((item) => texts.has(JSON.stringify(item)));
  };
  return {
    ...before,
    adminUp: before.adminUp && fields.admin_state_up !== false,
    groupIds: kept(before.groupIds, now.groupIds),
    fixedIps: kept(before.fixedIps, now.fixedIps),
    addressPairs: kept(before.addressPairs, now.addressPairs),
  };
}

export function decodePort(fields: Fields, before?: Port): Decoded<Port> {
  const decoded = decode(portFields, fields, portOf);
  return decoded.kind === "unreadable" && before ? { ...decoded, last: withdrawn(before, fields) } : decoded;
}

/** All that a port means to the rules that name its groups. */
export interface Membership {
  readonly groupIds: readonly Uuid[];
  readonly members: readonly Member[];
}

export function membershipOf(port: Addresses): Membership {
  const fixed = port.fixedIps.map(({ ip }) => ({ cidr: hostCidr(ip) }));
  const pairs = port.addressPairs.map(({ cidr, mac }) => (isEverywhere(cidr) ? { cidr, mac } : { cidr }));
  return { groupIds: port.groupIds, members: [...fixed, ...pairs] };
}

export function decodeMembership(fields: Fields): Decoded<Membership> {
  return decode(addresses, fields, (listed, leftOut) => membershipOf(addressesOf(listed, leftOut)));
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

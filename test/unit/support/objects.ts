// Neutron's versioned objects, in the shape that the server sends them.
import type { Uuid } from "../../../src/model/values.js";
import { SUBPORT, TRUNK } from "../../../src/features/trunks/rpc.js";
import { Objects } from "../../../src/neutron/versions.js";

export const OBJECT_VERSIONS = Object.fromEntries(
  [...Object.values(Objects), TRUNK, SUBPORT].map(({ name, version }) => [name, version]),
);

export type Fields = Record<string, unknown>;

export interface Versioned {
  "versioned_object.name": string;
  "versioned_object.namespace": string;
  "versioned_object.version": string;
  "versioned_object.data": Fields;
}

/** The same number always gives the same id. */
export function uuid(number: number): Uuid {
  return `00000000-0000-4000-8000-${number.toString(16).padStart(12, "0")}` as Uuid;
}

export function versioned(name: string, data: Fields): Versioned {
  return {
    "versioned_object.name": name,
    "versioned_object.namespace": "versionedobjects",
    "versioned_object.version": OBJECT_VERSIONS[name] ?? "1.0",
    "versioned_object.data": data,
  };
}

export const dataOf = (object: Versioned) => object["versioned_object.data"];
export const typeOf = (object: Versioned) => object["versioned_object.name"];
export const idOf = (object: Versioned) => dataOf(object).id as Uuid;

export function withFields(object: Versioned, fields: Fields): Versioned {
  return { ...object, "versioned_object.data": { ...dataOf(object), ...fields } };
}

function topLevel(name: string, data: Fields): Versioned {
  const time = "2026-01-01T00:00:00Z";
  const standard = { project_id: "lab", description: "", revision_number: 1, created_at: time, updated_at: time };
  return versioned(name, { ...standard, ...data });
}

export const NETWORK_ID = uuid(0xa00000);
export const SUBNET_ID = uuid(0xb00000);

export interface SegmentSpec {
  type: string;
  physnet?: string;
  id?: number;
}

const VXLAN: SegmentSpec = { type: "vxlan", id: 1001 };

function segment({ type, physnet, id }: SegmentSpec): Versioned {
  return versioned("NetworkSegment", {
    network_type: type,
    ...(physnet !== undefined && { physical_network: physnet }),
    ...(id !== undefined && { segmentation_id: id }),
    is_dynamic: false,
    hosts: [],
  });
}

export function binding(host: string, { profile = {}, ...fields }: Fields = {}): Versioned {
  return versioned("PortBinding", {
    host,
    status: "ACTIVE",
    vif_type: host === "" ? "unbound" : "ovs",
    vnic_type: "normal",
    profile: JSON.stringify(profile),
    vif_details: host === "" ? null : JSON.stringify({ connectivity: "l2", port_filter: true }),
    ...fields,
  });
}

export function bindingLevel(host: string, spec: SegmentSpec = VXLAN, level = 0): Versioned {
  return versioned("PortBindingLevel", { host, level, driver: "openvswitch", segment: segment(spec) });
}

export interface PortSpec {
  id: Uuid;
  /** By default it is unbound. */
  host?: string;
  networkId?: Uuid;
  segment?: SegmentSpec;
  /** The MAC and the address follow from the id unless they are given. */
  mac?: string;
  ips?: readonly string[];
  pairs?: readonly { mac: string; cidr: string }[];
  groups?: readonly Uuid[];
  status?: string;
  profile?: Fields;
  portSecurity?: boolean;
  /** Laid over the rest, by the server's names. */
  fields?: Fields;
}

export function port({ id, host = "", networkId = NETWORK_ID, ...spec }: PortSpec): Versioned {
  const octets = id.slice(-6).match(/../g)!;
  const ips = spec.ips ?? [`10.${octets.map((octet) => parseInt(octet, 16)).join(".")}`];
  return topLevel("Port", {
    id,
    name: "",
    network_id: networkId,
    mac_address: spec.mac ?? `fa:16:3e:${octets.join(":")}`,
    admin_state_up: true,
    status: spec.status ?? "DOWN",
    device_id: "",
    device_owner: "compute:nova",
    fixed_ips: ips.map((ip) =>
      versioned("IPAllocation", { port_id: id, subnet_id: SUBNET_ID, network_id: networkId, ip_address: ip }),
    ),
    allowed_address_pairs: (spec.pairs ?? []).map(({ mac, cidr }) =>
      versioned("AllowedAddressPair", { port_id: id, mac_address: mac, ip_address: cidr }),
    ),
    security: versioned("PortSecurity", { id, port_security_enabled: spec.portSecurity ?? true }),
    security_group_ids: [...(spec.groups ?? [])],
    qos_policy_id: null,
    qos_network_policy_id: null,
    bindings: [binding(host, { profile: spec.profile })],
    binding_levels: host === "" ? [] : [bindingLevel(host, spec.segment)],
    distributed_bindings: [],
    dhcp_options: [],
    dns: null,
    data_plane_status: null,
    ...spec.fields,
  });
}

export function network(id: Uuid, segments: readonly SegmentSpec[] = [VXLAN], fields: Fields = {}): Versioned {
  const data = { id, admin_state_up: true, mtu: 1450, qos_policy_id: null, segments: segments.map(segment) };
  return topLevel("Network", { ...data, ...fields });
}

/** An ingress rule for all IPv4, but for `fields`. The server leaves out the columns that are null. */
export function rule(id: Uuid, groupId: Uuid, fields: Fields = {}): Versioned {
  return topLevel("SecurityGroupRule", {
    id,
    security_group_id: groupId,
    direction: "ingress",
    ethertype: "IPv4",
    normalized_cidr: fields.remote_ip_prefix ?? null,
    ...fields,
  });
}

export function group(id: Uuid, fields: Fields = {}): Versioned {
  return topLevel("SecurityGroup", { id, name: "", stateful: true, is_default: false, rules: [], ...fields });
}

export function addressGroup(id: Uuid, addresses: readonly string[]): Versioned {
  const associations = addresses.map((address) => versioned("AddressAssociation", { address, address_group_id: id }));
  return topLevel("AddressGroup", { id, name: "", shared: false, addresses: associations });
}

/** Each rule's fields by its object name, such as `QosDscpMarkingRule`. */
export function qosPolicy(id: Uuid, rules: Record<string, Fields> = {}): Versioned {
  const objects = Object.entries(rules).map(([name, fields]) => versioned(name, { qos_policy_id: id, ...fields }));
  return topLevel("QosPolicy", { id, name: "", shared: false, is_default: false, rules: objects });
}

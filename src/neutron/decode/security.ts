import * as z from "zod";
import type { Member, Remote, Rule } from "../../model/objects.js";
import { type Family, familyOf, isEverywhere } from "../../model/values.js";
import { check, cidr, compact, type Decoded, list, optional, parsed, uuid, versioned } from "./check.js";
import { type Fields, type Primitive, primitive } from "./primitive.js";

const ICMPV6 = 58;
const PROTOCOLS: ReadonlyMap<string, number> = new Map(
  Object.entries({
    hopopt: 0,
    ip: 0,
    icmp: 1,
    igmp: 2,
    ipip: 4,
    tcp: 6,
    egp: 8,
    udp: 17,
    dccp: 33,
    "ipv6-encap": 41,
    "ipv6-route": 43,
    "ipv6-frag": 44,
    rsvp: 46,
    gre: 47,
    esp: 50,
    ah: 51,
    icmpv6: ICMPV6,
    "ipv6-icmp": ICMPV6,
    "ipv6-nonxt": 59,
    "ipv6-opts": 60,
    ospf: 89,
    vrrp: 112,
    pgm: 113,
    sctp: 132,
    udplite: 136,
  }),
);

const protocol = parsed("a protocol", (text) => {
  const number = /^\d{1,3}$/.test(text) ? Number(text) : PROTOCOLS.get(text.toLowerCase());
  return number === undefined || number > 255 ? undefined : { name: text.toLowerCase(), number };
});
const portNumber = optional(z.int().min(0).max(65535));

/** The server leaves out most fields that are null. */
const ruleFields = z.object({
  id: uuid,
  direction: z.enum(["ingress", "egress"]),
  ethertype: z.enum(["IPv4", "IPv6"]),
  protocol: optional(protocol),
  port_range_min: portNumber,
  port_range_max: portNumber,
  remote_ip_prefix: optional(cidr),
  remote_group_id: optional(uuid),
  remote_address_group_id: optional(uuid),
});

function remoteOf(fields: z.infer<typeof ruleFields>): Remote {
  const { remote_group_id: group, remote_address_group_id: addressGroup, remote_ip_prefix: prefix } = fields;
  if (group !== undefined) return { kind: "group", id: group };
  if (addressGroup !== undefined) return { kind: "address-group", id: addressGroup };
  return prefix === undefined || isEverywhere(prefix) ? { kind: "any" } : { kind: "prefix", cidr: prefix };
}

const rule = ruleFields.transform((fields, context): Rule => {
  const family: Family = fields.ethertype === "IPv4" ? 4 : 6;
  const remote = remoteOf(fields);
  if (remote.kind === "prefix" && familyOf(remote.cidr) !== family) {
    context.addIssue(`${remote.cidr} is not an ${fields.ethertype} prefix`);
  }
  return compact({
    id: fields.id,
    direction: fields.direction,
    family,
    protocol: family === 6 && fields.protocol?.name === "icmp" ? ICMPV6 : fields.protocol?.number,
    min: fields.port_range_min,
    max: fields.port_range_max,
    remote,
  });
});

export function decodeRule(fields: Fields): Decoded<Rule> {
  return check(rule, fields);
}

const group = z.object({ stateful: z.boolean(), rules: list(primitive) });

/** The rules are left undecoded, as each has a life of its own. */
export function decodeGroup(fields: Fields): Decoded<{ stateful: boolean; rules: readonly Primitive[] }> {
  return check(group, fields);
}

const addressGroup = z
  .object({ addresses: list(versioned(z.object({ address: cidr }))) })
  .transform(({ addresses }) =>
    [...new Set(addresses.map((each) => each.address))].sort().map((each) => ({ cidr: each })),
  );

export function decodeAddressGroup(fields: Fields): Decoded<readonly Member[]> {
  return check(addressGroup, fields);
}

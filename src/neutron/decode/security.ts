import * as z from "zod";
import type { LeftOut } from "../../model/resources.js";
import type { Member, Remote, Rule } from "../../model/objects.js";
import { MOST_ADDRESSES } from "../../model/filter-limits.js";
import { type Cidr, type Family, familyOf, isEverywhere, parseCidr, parseNumber } from "../../model/values.js";
import {
  check,
  cidr,
  compact,
  type Decoded,
  list,
  optional,
  parsed,
  parts,
  usable,
  uuid,
  versioned,
  decode,
} from "./check.js";
import { type Fields, fieldsOf, type Primitive, primitive } from "./primitive.js";

const [ICMP, ICMPV6] = [1, 58];
const PROTOCOLS: ReadonlyMap<string, number> = new Map(
  Object.entries({
    hopopt: 0,
    ip: 0,
    icmp: ICMP,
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
  const number = parseNumber(text, 255) ?? PROTOCOLS.get(text.toLowerCase());
  return number === undefined ? undefined : { name: text.toLowerCase(), number };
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

/** Why no flow can stand for the rule. */
function flawOf({ family, protocol, min, max, remote }: Rule): string | undefined {
  if (remote.kind === "prefix" && familyOf(remote.cidr) !== family)
    return `${remote.cidr} is not an IPv${family} prefix`;
  if (min === undefined) return undefined;
  if (protocol !== ICMP && protocol !== ICMPV6)
    return max && min > max ? `${min}-${max} is not a range of ports` : undefined;
  if (protocol !== (family === 4 ? ICMP : ICMPV6)) return `protocol ${protocol} has no ICMP types in IPv${family}`;
  return Math.max(min, max ?? 0) > 255 ? "an ICMP type or code is at most 255" : undefined;
}

const rule = ruleFields.transform((fields, context): Rule => {
  const family: Family = fields.ethertype === "IPv4" ? 4 : 6;
  const value = compact({
    id: fields.id,
    direction: fields.direction,
    family,
    protocol: family === 6 && fields.protocol?.name === "icmp" ? ICMPV6 : fields.protocol?.number,
    min: fields.port_range_min,
    max: fields.port_range_max,
    remote: remoteOf(fields),
  });
  const flaw = flawOf(value);
  if (flaw !== undefined) context.addIssue(flaw);
  return value;
});

export function decodeRule(fields: Fields): Decoded<Rule> {
  return check(rule, fields);
}

const group = z.object({ stateful: z.boolean(), rules: list(primitive) });

/** The rules are left undecoded, because the server also pushes each rule by itself. */
export function decodeGroup(fields: Fields): Decoded<{ stateful: boolean; rules: readonly Primitive[] }> {
  return check(group, fields);
}

const addressGroup = z.object({ addresses: parts });
const association = versioned(z.object({ address: cidr }));

/** A group may have tens of thousands of addresses. Those of `before` keep their objects, and with them their flows. */
function membersOf(addresses: readonly unknown[], before: readonly Member[], leftOut: LeftOut[]): Member[] {
  const known = new Map<string, Member>();
  for (const member of before) known.set(member.cidr, member);
  const all = new Set<Cidr>();
  for (const raw of addresses) {
    const text = fieldsOf(raw)?.address;
    const quick = typeof text === "string" ? (known.get(text)?.cidr ?? parseCidr(text)) : undefined;
    const address = quick ?? usable("an address", association, [raw], leftOut)[0]?.address;
    if (address !== undefined) all.add(address);
  }
  const sorted = [...all].sort();
  const excess = sorted.splice(MOST_ADDRESSES);
  if (excess.length > 0) {
    const what = `${excess.length} addresses, the last in the order of their text`;
    leftOut.push({ what, reason: `an address group may have ${MOST_ADDRESSES}` });
  }
  return sorted.map((each) => known.get(each) ?? { cidr: each });
}

export function decodeAddressGroup(fields: Fields, before: readonly Member[] = []): Decoded<readonly Member[]> {
  return decode(addressGroup, fields, ({ addresses }, leftOut) => membersOf(addresses, before, leftOut));
}

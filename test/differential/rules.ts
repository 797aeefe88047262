/** Random security groups, made on the server. */
import type { Cloud, Fields, Resource } from "../lab/index.js";
import type { Family } from "./addresses.js";
import { hasPorts, ICMP, ICMPV6, SCTP, TCP, UDP } from "./packet.js";
import type { Random } from "./random.js";

export interface Rule {
  direction: "ingress" | "egress";
  family: Family;
  protocol?: number;
  min?: number;
  max?: number;
  remote: { kind: "any" } | { kind: "prefix"; cidr: string } | { kind: "group" | "address group"; id: string };
}

export interface Group {
  id: string;
  stateful: boolean;
  rules: Rule[];
}

/** What a rule may name as its other end. */
export interface Remotes {
  prefix(family: Family): string;
  addressGroups: readonly string[];
}

const NAMES = { 6: "tcp", 17: "udp", 33: "dccp", 47: "gre", 50: "esp", 112: "vrrp", 132: "sctp", 136: "udplite" };
const PORTLESS = [47, 50, 112, 253];
/** The server takes a range for these, and neither agent can match it. */
export const UNMATCHED_PORTS = [33, 136];

function randomRange(random: Random): Pick<Rule, "min" | "max"> {
  const min = random.pick([1, 22, 67, 255, 1024, 32767, 65535, 1 + random.below(65535), 1 + random.below(2000)]);
  return { min, max: Math.min(65535, min + random.pick([0, 0, 1, 7, 256, random.below(3000), 65535])) };
}

function randomService(random: Random, family: Family): Pick<Rule, "protocol" | "min" | "max"> {
  const kind = random.below(100);
  if (kind < 8) return {};
  if (kind < 16) return { protocol: random.pick(PORTLESS) };
  if (kind < 20) return { protocol: random.pick(UNMATCHED_PORTS), ...randomRange(random) };
  if (kind >= 45) {
    return { protocol: random.pick([TCP, TCP, UDP, UDP, SCTP]), ...(random.percent(85) && randomRange(random)) };
  }
  const types = family === 4 ? [8, 8, 8, 0, 3, 13] : [128, 128, 128, 129, 1, 133];
  const min = random.percent(75) ? random.pick(types) : undefined;
  const max = min !== undefined && random.percent(50) ? random.pick([0, 0, 1, 255]) : undefined;
  return { protocol: family === 4 ? ICMP : ICMPV6, min, max };
}

function randomRule(random: Random, remotes: Remotes, groups: readonly Resource[]): Rule {
  const family = random.pick([4, 6] as const);
  const remote = random.pick<Rule["remote"]>([
    { kind: "any" },
    { kind: "prefix", cidr: remotes.prefix(family) },
    { kind: "group", id: random.pick(groups).id },
    { kind: "address group", id: random.pick(remotes.addressGroups) },
  ]);
  return { direction: random.percent(60) ? "ingress" : "egress", family, remote, ...randomService(random, family) };
}

/** Spells the rule in one of the ways that the API allows. */
function fieldsOf(random: Random, { direction, family, protocol, min, max, remote }: Rule): Fields {
  const icmp = { [ICMP]: "icmp", [ICMPV6]: random.pick(["icmp", "icmpv6", "ipv6-icmp"]) };
  const name = ({ ...NAMES, ...icmp } as Record<number, string>)[protocol ?? -1];
  const everywhere = remote.kind === "any" && random.percent(30) ? (family === 4 ? "0.0.0.0/0" : "::/0") : undefined;
  return {
    direction,
    ethertype: `IPv${family}`,
    protocol: name && random.percent(70) ? name : protocol?.toString(),
    port_range_min: min,
    port_range_max: max,
    remote_ip_prefix: remote.kind === "prefix" ? remote.cidr : everywhere,
    remote_group_id: remote.kind === "group" ? remote.id : undefined,
    remote_address_group_id: remote.kind === "address group" ? remote.id : undefined,
  };
}

/** Equal for rules that the server refuses as duplicates. */
function identity({ direction, family, protocol, min, max, remote }: Rule): string {
  const whole = (hasPorts(protocol) || UNMATCHED_PORTS.includes(protocol ?? 0)) && min === 1 && max === 65535;
  return JSON.stringify([direction, family, protocol, whole ? [null, null] : [min, max], remote]);
}

/**
 * When the Python agent refreshes some of its ports, it keeps a remote group's members only in the families that those
 * ports ask for, and the other ports lose theirs. These rules ask for both, with a protocol that no packet here has.
 */
function inBothFamilies(group: Resource, rules: readonly Rule[]): Fields[] {
  const named = rules.flatMap(({ family, remote }) => ("id" in remote ? { family, ...remote } : []));
  const lacking = named.filter((one) => named.every(({ id, family }) => id !== one.id || family === one.family));
  return [...new Map(lacking.map((remote) => [remote.id, remote])).values()].map(({ family, kind, id }) => ({
    security_group_id: group.id,
    direction: "ingress",
    ethertype: family === 4 ? "IPv6" : "IPv4",
    protocol: "254",
    [kind === "group" ? "remote_group_id" : "remote_address_group_id"]: id,
  }));
}

/** The last group is stateless. The first two keep the server's own rules, which allow all egress. */
export async function makeGroups(cloud: Cloud, random: Random, remotes: Remotes): Promise<Group[]> {
  const made: Resource[] = [];
  for (const stateful of [true, true, true, true, false]) made.push(await cloud.group([], { stateful }));
  const groups: Group[] = [];
  for (const [index, group] of made.entries()) {
    const kept = index < 2 ? ([4, 6] as const) : [];
    const given = kept.map((family): Rule => ({ direction: "egress", family, remote: { kind: "any" } }));
    if (kept.length === 0) {
      for (const rule of group.security_group_rules as Resource[]) await cloud.delete("security-group-rules", rule);
    }
    const drawn = Array.from({ length: 10 }, () => randomRule(random, remotes, made));
    const rules = [...new Map([...given, ...drawn].map((rule) => [identity(rule), rule])).values()];
    const fresh = rules.slice(given.length).map((rule) => ({ security_group_id: group.id, ...fieldsOf(random, rule) }));
    await cloud.createMany("security-group-rules", [...fresh, ...inBothFamilies(group, rules)]);
    groups.push({ id: group.id, stateful: group.stateful as boolean, rules });
  }
  return groups;
}

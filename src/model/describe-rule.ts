// A security-group rule in words, such as `ingress IPv4 tcp 22 from 192.0.2.0/24`.
import type { Rule } from "./objects.js";

const PROTOCOLS: Readonly<Partial<Record<number, string>>> = {
  1: "icmp",
  6: "tcp",
  17: "udp",
  58: "icmpv6",
  132: "sctp",
};

function serviceOf({ protocol, min, max }: Rule): string {
  if (protocol === undefined) return "any protocol";
  const name = PROTOCOLS[protocol] ?? `protocol ${protocol}`;
  if (min === undefined) return name;
  if (name.startsWith("icmp")) return `${name} type ${min}${max === undefined ? "" : ` code ${max}`}`;
  return max === undefined || max === min ? `${name} ${min}` : `${name} ${min}-${max}`;
}

function remoteOf({ remote }: Rule): string {
  if (remote.kind === "any") return "anywhere";
  return remote.kind === "prefix" ? remote.cidr : `${remote.kind.replace("-", " ")} ${remote.id}`;
}

export function describeRule(rule: Rule): string {
  const { direction, family } = rule;
  return `${direction} IPv${family} ${serviceOf(rule)} ${direction === "ingress" ? "from" : "to"} ${remoteOf(rule)}`;
}

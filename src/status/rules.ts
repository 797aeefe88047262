// A security-group rule in a few words.
import type { Rule } from "../model/objects.js";
import { Protocol } from "../openflow/flow.js";

function serviceOf({ protocol, min, max }: Rule): string {
  if (protocol === undefined) return "any protocol";
  const name = Object.entries(Protocol).find(([, number]) => number === protocol)?.[0] ?? `protocol ${protocol}`;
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

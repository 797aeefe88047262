// Says which security-group rule has allowed a traced packet, or which rules were tried in vain.
import type { TracedLeg } from "../../agent/tracer.js";
import type { Filtering } from "../../control/shapes.js";
import type { Direction, Rule } from "../../model/objects.js";
import { lastGood } from "../../model/resources.js";
import { Protocol } from "../../ovs/openflow/flow.js";
import { isDrop } from "../../pipeline/dropping.js";
import { Int, Reg } from "../../pipeline/tables.js";
import type { PortState } from "../../ports/state.js";
import { ruleTag } from "./security-groups.js";

const VERDICTS = new Map<number, Direction>([
  [Int.egressVerdict.id, "egress"],
  [Int.ingressVerdict.id, "ingress"],
]);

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

function describeRule(rule: Rule): string {
  const { direction, family } = rule;
  return `${direction} IPv${family} ${serviceOf(rule)} ${direction === "ingress" ? "from" : "to"} ${remoteOf(rule)}`;
}

function filteringOf({ resources, family }: TracedLeg, port: PortState, direction: Direction, tag: number): Filtering {
  const groups = port.config?.groupIds ?? [];
  const rules = groups.flatMap((groupId) =>
    (lastGood(resources.groups.get(groupId))?.rules ?? [])
      .filter((rule) => rule.direction === direction && rule.family === family)
      .map((rule) => ({ id: rule.id, groupId, text: describeRule(rule) })),
  );
  const allowedBy = rules.find(({ id }) => ruleTag(id) === tag) ?? null;
  return { portId: port.vif.claim, direction, groups, allowedBy, tried: tag === 0 ? rules : [] };
}

/** Follows the registers. At each verdict table they hold the port and the rule. */
export function explainFilters(integration: string, leg: TracedLeg): Filtering[] {
  const registers = new Map<string, number>();
  const filters: Filtering[] = [];
  for (const { table, actions } of leg.steps.filter(({ bridge }) => bridge === integration)) {
    const direction = VERDICTS.get(table);
    const port = direction && leg.ports.find(({ config }) => config && config.ofport === registers.get(Reg.port));
    const tag = registers.get(Reg.allowedBy) ?? 0;
    // The hybrid driver lets some packets pass that no rule allows.
    if (port && (tag !== 0 || isDrop(actions.join()))) filters.push(filteringOf(leg, port, direction, tag));
    // A flow's actions come before those of the flows that it resubmits to, as far as these two registers go.
    for (const action of actions) {
      const [, value, register] = /^set_field:(\w+)->(reg\d+)$/.exec(action) ?? [];
      if (register !== undefined) registers.set(register, Number(value));
    }
  }
  return filters;
}

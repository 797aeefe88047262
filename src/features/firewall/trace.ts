// Says which security-group rule has allowed a traced packet, or which rules were tried in vain.
import type { TracedLeg } from "../../agent/tracer.js";
import type { Filtering } from "../../control/shapes.js";
import { describeRule } from "../../model/describe-rule.js";
import type { Direction } from "../../model/objects.js";
import { lastGood } from "../../model/resources.js";
import { isDrop } from "../../pipeline/dropping.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";
import type { PortState } from "../../ports/state.js";
import { ruleTag } from "./security-groups.js";

const VERDICTS = [Int.egressVerdict.id, Int.ingressVerdict.id];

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
    // A reply is judged by the rules of the other direction.
    const direction = (registers.get(Reg.check) ?? 0) & Check.ingress ? "ingress" : "egress";
    const port =
      VERDICTS.includes(table) && leg.ports.find(({ config }) => config && config.ofport === registers.get(Reg.port));
    const tag = registers.get(Reg.allowedBy) ?? 0;
    // The hybrid driver lets some packets pass that no rule allows.
    if (port && (tag !== 0 || isDrop(actions.join()))) filters.push(filteringOf(leg, port, direction, tag));
    // A flow's actions come before those of the flows that it resubmits to, as far as these registers go.
    for (const action of actions) {
      const [, value, register] = /^set_field:(\w+)->(reg\d+)$/.exec(action) ?? [];
      if (register !== undefined) registers.set(register, Number(value));
    }
  }
  return filters;
}

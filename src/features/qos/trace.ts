import type { TracedLeg } from "../../agent/tracer.js";
import type { Shaping } from "../../control/shapes.js";
import type { Direction } from "../../model/objects.js";
import { Int } from "../../pipeline/tables.js";
import type { PortState } from "../../ports/state.js";
import { limitsOf } from "./limits.js";

/** The DSCP mark is the one that the switch has set. The rates are the policy's, since no trace shows a device's. */
export function explainShaping({ sender, receiver, steps, resources }: TracedLeg): { qos: Shaping[] } {
  const actions = steps.flatMap((step) => (step.table === Int.senderQos.id ? step.actions : []));
  const [, mark] = /set_field:(\d+)->ip_dscp/.exec(actions.join()) ?? [];
  const shapingOf = (port: PortState | undefined, direction: Direction, dscp: number | null): Shaping[] => {
    const limits = port?.config && limitsOf(port.config.portId, resources);
    if (!limits || "reason" in limits) return [];
    const effects = {
      dscp,
      maxKbps: limits.kbps[direction]?.rate ?? null,
      maxPps: limits.pktps[direction]?.rate ?? null,
    };
    return Object.values(effects).some((value) => value !== null)
      ? [{ portId: port.vif.claim, direction, ...effects }]
      : [];
  };
  return { qos: [...shapingOf(sender, "egress", mark ? Number(mark) : null), ...shapingOf(receiver, "ingress", null)] };
}

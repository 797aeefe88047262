import * as z from "zod";
import type { LeftOut } from "../../model/resources.js";
import type { QosPolicy, QosRule } from "../../model/objects.js";
import { check, DATA, type Decoded, found, optional, parts, sortedBy, usable, uuid } from "./check.js";
import type { Fields } from "./primitive.js";

const NAME = "versioned_object.name";
const direction = z.enum(["ingress", "egress"]);
const amount = z.int().min(0);

function named<T>(name: string, fields: z.ZodType<T>): z.ZodObject<{ [NAME]: z.ZodLiteral; [DATA]: z.ZodType<T> }> {
  return z.object({ [NAME]: z.literal(name), [DATA]: fields });
}

const rule = z.discriminatedUnion(NAME, [
  named(
    "QosBandwidthLimitRule",
    z
      .object({ direction, max_kbps: amount, max_burst_kbps: optional(amount) })
      .transform((it): QosRule[] => [
        { kind: "bandwidth-limit", direction: it.direction, kbps: it.max_kbps, burstKb: it.max_burst_kbps ?? 0 },
      ]),
  ),
  named(
    "QosPacketRateLimitRule",
    z
      .object({ direction, max_kpps: amount, max_burst_kpps: optional(amount) })
      .transform((it): QosRule[] => [
        { kind: "packet-rate-limit", direction: it.direction, kpps: it.max_kpps, burstK: it.max_burst_kpps ?? 0 },
      ]),
  ),
  named(
    "QosMinimumBandwidthRule",
    z
      .object({ direction, min_kbps: amount })
      .transform((it): QosRule[] => [{ kind: "minimum-bandwidth", direction: it.direction, kbps: it.min_kbps }]),
  ),
  named(
    "QosDscpMarkingRule",
    z.object({ dscp_mark: amount.max(63) }).transform((it): QosRule[] => [{ kind: "dscp", mark: it.dscp_mark }]),
  ),
  // Placement keeps this promise. It asks nothing of the switch.
  named(
    "QosMinimumPacketRateRule",
    z.object({}).transform((): QosRule[] => []),
  ),
]);

const policy = z.object({ id: uuid, rules: parts });

export function decodeQosPolicy(fields: Fields): Decoded<QosPolicy> {
  const checked = check(policy, fields);
  if (checked.kind === "unreadable") return { kind: "unreadable", reason: checked.reason };
  const leftOut: LeftOut[] = [];
  const rules = usable("a rule", rule, checked.value.rules, leftOut).flatMap((each) => each[DATA]);
  return found({ id: checked.value.id, rules: sortedBy(rules, (each) => JSON.stringify(each)) }, leftOut);
}

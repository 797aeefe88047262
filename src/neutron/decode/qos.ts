import * as z from "zod";
import type { QosPolicy, QosRule } from "../../model/objects.js";
import { check, DATA, type Decoded, list, optional, sortedBy, uuid } from "./check.js";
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

const policy = z.object({ id: uuid, rules: list(rule) }).transform(({ id, rules }): QosPolicy => ({
  id,
  rules: sortedBy(
    rules.flatMap((each) => each[DATA]),
    (each) => JSON.stringify(each),
  ),
}));

export function decodeQosPolicy(fields: Fields): Decoded<QosPolicy> {
  return check(policy, fields);
}

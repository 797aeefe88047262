import * as z from "zod";
import type { QosPolicy, QosRule } from "../../model/objects.js";
import { DATA, type Decoded, optional, parts, sortedBy, usable, uuid, decode } from "./check.js";
import type { Fields } from "./primitive.js";

const NAME = "versioned_object.name";
const direction = z.enum(["ingress", "egress"]);
const amount = z.int().min(0);

/** One class of rule, with what it asks of the switch. */
function named<Shape extends z.ZodRawShape>(
  name: string,
  shape: Shape,
  read: (fields: z.infer<z.ZodObject<Shape>>) => QosRule[],
): z.ZodObject<{ [NAME]: z.ZodLiteral; [DATA]: z.ZodType<QosRule[]> }> {
  return z.object({ [NAME]: z.literal(name), [DATA]: z.object(shape).transform(read) });
}

const rule = z.discriminatedUnion(NAME, [
  named("QosBandwidthLimitRule", { direction, max_kbps: amount, max_burst_kbps: optional(amount) }, (it) => [
    { kind: "bandwidth-limit", direction: it.direction, kbps: it.max_kbps, burstKb: it.max_burst_kbps ?? 0 },
  ]),
  named("QosPacketRateLimitRule", { direction, max_kpps: amount, max_burst_kpps: optional(amount) }, (it) => [
    { kind: "packet-rate-limit", direction: it.direction, kpps: it.max_kpps, burstK: it.max_burst_kpps ?? 0 },
  ]),
  named("QosMinimumBandwidthRule", { direction, min_kbps: amount }, (it) => [
    { kind: "minimum-bandwidth", direction: it.direction, kbps: it.min_kbps },
  ]),
  named("QosDscpMarkingRule", { dscp_mark: amount.max(63) }, (it) => [{ kind: "dscp", mark: it.dscp_mark }]),
  // Placement keeps this promise. It asks nothing of the switch.
  named("QosMinimumPacketRateRule", {}, () => []),
]);

const policy = z.object({ id: uuid, rules: parts });

export function decodeQosPolicy(fields: Fields): Decoded<QosPolicy> {
  return decode(policy, fields, ({ id, rules }, leftOut) => {
    const readable = usable("a rule", rule, rules, leftOut).flatMap((each) => each[DATA]);
    return { id, rules: sortedBy(readable, (each) => JSON.stringify(each)) };
  });
}

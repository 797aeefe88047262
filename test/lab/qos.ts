import type { Fields, Resource } from "./api.js";
import type { Cloud } from "./cloud.js";
import { flood, kilobits, type Load, udpCounter } from "./flood.js";
import type { Machine } from "./machine.js";
import { sleep } from "./wait.js";

/** `kind` is as in the URL, such as "bandwidth_limit". */
export type QosRule = readonly [kind: string, fields: Fields];

export const BULK: Load = { bytes: 1000, perSecond: 500 };
export const LIMIT = { max_kbps: 400, max_burst_kbps: 80 };
export const BULK_ALLOWED = kilobits(LIMIT.max_kbps, LIMIT.max_burst_kbps, BULK);
export const BOTH_WAYS = ["egress", "ingress"].map((direction): QosRule => [
  "bandwidth_limit",
  { ...LIMIT, direction },
]);

export function addQosRule(cloud: Cloud, policy: Resource, [kind, fields]: QosRule): Promise<Resource> {
  return cloud.request("POST", `qos/policies/${policy.id}/${kind}_rules`, { [`${kind}_rule`]: fields });
}

export async function qosPolicy(cloud: Cloud, ...rules: QosRule[]): Promise<Resource> {
  const policy = await cloud.create("qos/policies", { name: "lab" });
  for (const rule of rules) await addQosRule(cloud, policy, rule);
  return policy;
}

/** The frames a second that get through a flood, over 3 s, once bursts are spent and queues have filled. */
export async function steadyRate(from: Machine, to: Machine, load: Load, settleMs = 1500): Promise<number> {
  let rate = 0;
  await flood(from, to, load, async () => {
    await sleep(settleMs);
    const first = await udpCounter(to, "NoPorts");
    await sleep(3000);
    const last = await udpCounter(to, "NoPorts");
    rate = (last.count - first.count) / (last.to - first.from);
  });
  return rate;
}

import { expect } from "chai";
import type { Fields, Resource } from "./api.js";
import type { Cloud } from "./cloud.js";
import { expectLimited, flood, kilobits, type Load } from "./flood.js";
import type { Guest } from "./guest.js";
import type { Machine } from "./machine.js";
import { waitConnected } from "./watch.js";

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

/**
 * For a host on the kernel's datapath, where the kernel polices what a guest sends and the NIC's queues see its
 * priority. The guest is on a VLAN network behind `nic`, and both ends admit FLOOD_RULES and OPEN_RULES.
 */
export async function expectKernelQos(guest: Guest, peer: Machine, nic = "eth1"): Promise<void> {
  const { host } = guest;
  const policy = await qosPolicy(host.cloud, ...BOTH_WAYS, ["minimum_bandwidth", { min_kbps: 100 }]);
  await waitConnected([[peer, guest]]);
  await guest.update({ qos_policy_id: policy.id });
  await host.vsctl(`wait-until Interface ${guest.device} ingress_policing_rate=${LIMIT.max_kbps}`);
  await host.agent.until("the queue's flow", async () => (await host.flows("br-int")).join().includes("set_queue"));

  const restart = () => host.restartAgent({ signal: "SIGKILL" });
  expectLimited(await flood(guest, peer, BULK, restart), BULK_ALLOWED);
  expectLimited(await flood(peer, guest, BULK, restart), BULK_ALLOWED);
  expect(await host.ofctl("dump-meters br-int")).not.to.include("meter=");
  const queue = await host.run(`tc -s class show dev ${nic} classid 1:${((await guest.ofport()) + 1).toString(16)}`);
  expect(Number(/Sent \d+ bytes (\d+) pkt/.exec(queue)?.[1]), "packets in the port's queue").to.be.above(0);
}

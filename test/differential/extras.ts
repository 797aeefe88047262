/** Features that a world can have beside its security groups. */
import { type Extra, isLocal } from "./world.js";

/** One port of each network marks what it sends. */
export const dscpMarks: Extra = async ({ networks, stations }, cloud, random) => {
  const policy = await cloud.create("qos/policies", { name: "lab" });
  const rule = { dscp_marking_rule: { dscp_mark: random.pick([8, 26, 46]) } };
  await cloud.request("POST", `qos/policies/${policy.id}/dscp_marking_rules`, rule);
  for (const network of networks) {
    const station = random.pick(stations.filter((each) => each.network === network && isLocal(each)));
    station.fields = { ...station.fields, qos_policy_id: policy.id };
  }
};

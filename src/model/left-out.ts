// All that is left out of one port and of the objects that it depends on.
import { lastGood, type Answer, type Cloud, type LeftOut } from "./cloud.js";
import type { Wiring } from "./host.js";
import type { Port } from "./objects.js";
import { remotesOf } from "./wiring.js";

function partsOf(whole: string, answer: Answer<unknown> | undefined): LeftOut[] {
  if (answer?.kind === "unreadable" && answer.last === undefined) return [{ what: whole, reason: answer.reason }];
  const parts = answer?.kind === "found" ? answer.leftOut : undefined;
  return (parts ?? []).map(({ what, reason }) => ({ what: `${whole}: ${what}`, reason }));
}

export function leftOutOf(answer: Answer<Port> | undefined, wiring: Wiring | undefined, cloud: Cloud): LeftOut[] {
  const own = (answer?.kind === "found" ? answer.leftOut : undefined) ?? [];
  if (wiring === undefined) return [...own];
  const { groupIds, networkId, leftOut = [] } = wiring;
  const groups = groupIds.flatMap((id) => lastGood(cloud.groups.get(id)) ?? []);
  const remotes = new Set(groups.flatMap((group) => remotesOf(group)));
  const policyId = lastGood(answer)?.qosPolicyId ?? lastGood(cloud.networks.get(networkId))?.qosPolicyId;
  return [
    ...own,
    ...leftOut,
    ...groupIds.flatMap((id) => partsOf(`security group ${id}`, cloud.groups.get(id))),
    ...[...remotes].flatMap((id) => partsOf(`the members of ${id}`, cloud.members.get(id))),
    ...partsOf(`network ${networkId}`, cloud.networks.get(networkId)),
    ...(policyId ? partsOf(`QoS policy ${policyId}`, cloud.qosPolicies.get(policyId)) : []),
  ];
}

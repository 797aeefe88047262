// All that is left out of one port and of the objects that it depends on.
import { lastGood, type Answer, type Resources, type LeftOut } from "./resources.js";
import type { PortConfig } from "./host.js";
import type { Port } from "./objects.js";
import { remotesOf } from "./decision.js";

function partsOf(whole: string, answer: Answer<unknown> | undefined): LeftOut[] {
  if (answer?.kind === "unreadable" && answer.last === undefined) return [{ what: whole, reason: answer.reason }];
  const parts = answer?.kind === "found" ? answer.leftOut : undefined;
  return (parts ?? []).map(({ what, reason }) => ({ what: `${whole}: ${what}`, reason }));
}

export function leftOutOf(
  answer: Answer<Port> | undefined,
  config: PortConfig | undefined,
  resources: Resources,
): LeftOut[] {
  const own = (answer?.kind === "found" ? answer.leftOut : undefined) ?? [];
  if (config === undefined) return [...own];
  const { groupIds, networkId, leftOut = [] } = config;
  const groups = groupIds.flatMap((id) => lastGood(resources.groups.get(id)) ?? []);
  const remotes = new Set(groups.flatMap((group) => remotesOf(group)));
  const policyId = lastGood(answer)?.qosPolicyId ?? lastGood(resources.networks.get(networkId))?.qosPolicyId;
  return [
    ...own,
    ...leftOut,
    ...groupIds.flatMap((id) => partsOf(`security group ${id}`, resources.groups.get(id))),
    ...[...remotes].flatMap((id) => partsOf(`the members of ${id}`, resources.members.get(id))),
    ...partsOf(`network ${networkId}`, resources.networks.get(networkId)),
    ...(policyId ? partsOf(`QoS policy ${policyId}`, resources.qosPolicies.get(policyId)) : []),
  ];
}

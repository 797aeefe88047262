// For a port that is wired ahead of the first write. The flows of its groups are the previous run's, and may be out of
// date. Changing them would change the verdicts of running guests, so the port gets copies under other ids.
import type { Host, PortConfig } from "../../model/host.js";
import type { Rule, SecurityGroup } from "../../model/objects.js";
import { lastGood, type Answer } from "../../model/resources.js";
import type { Uuid } from "../../model/values.js";

/** `salt` is 32 bits of this run's own, since a run that was killed may have left copies too. */
export function withOwnGroups(host: Host, port: PortConfig, salt: number): [Host, PortConfig] {
  const alias = (id: Uuid): Uuid =>
    (((parseInt(id.slice(0, 8), 16) ^ salt) >>> 0).toString(16).padStart(8, "0") + id.slice(8)) as Uuid;
  const copyRule = (rule: Rule): Rule =>
    "id" in rule.remote ? { ...rule, remote: { ...rule.remote, id: alias(rule.remote.id) } } : rule;
  const groups = new Map<Uuid, Answer<SecurityGroup>>();
  for (const group of port.groupIds.flatMap((id) => lastGood(host.resources.groups.get(id)) ?? [])) {
    const value = { ...group, id: alias(group.id), rules: group.rules.map(copyRule) };
    groups.set(value.id, { kind: "found", value });
  }
  const members = new Map(Array.from(host.resources.members, ([id, answer]) => [alias(id), answer]));
  const copy = { ...port, groupIds: port.groupIds.map(alias) };
  const networks = host.networks.map((network) => ({ ...network, ports: [copy] }));
  return [{ ...host, networks, resources: { ...host.resources, groups, members } }, copy];
}

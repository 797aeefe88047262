// What a set of ports depends on.
import { type Resources, lastGood } from "../../model/resources.js";
import type { Port, SecurityGroup } from "../../model/objects.js";
import { same } from "../../model/same.js";
import type { Uuid } from "../../model/values.js";
import { remotesOf } from "../../model/decision.js";
import { type ObjectType, Objects } from "../versions.js";

export const KINDS = ["ports", "groups", "remoteGroups", "addressGroups", "networks", "policies"] as const;
type Kind = (typeof KINDS)[number];
export type Closure = Readonly<Record<Kind, ReadonlySet<Uuid>>>;

/** As far as it is known: each answer may add to it. */
export function closureOf(ports: ReadonlySet<Uuid>, resources: Resources, types: readonly ObjectType[]): Closure {
  const [withGroups, withPolicies] = [types.includes(Objects.SecurityGroup), types.includes(Objects.QosPolicy)];
  const groups = new Set<Uuid>();
  const remoteGroups = new Set<Uuid>();
  const addressGroups = new Set<Uuid>();
  const networks = new Set<Uuid>();
  const policies = new Set<Uuid>();
  for (const id of ports) {
    const port = lastGood(resources.ports.get(id));
    if (port === undefined) continue;
    if (withGroups) for (const groupId of port.groupIds) groups.add(groupId);
    if (withPolicies) networks.add(port.networkId);
    if (withPolicies && port.qosPolicyId !== undefined) policies.add(port.qosPolicyId);
  }
  for (const id of groups) {
    for (const { remote } of lastGood(resources.groups.get(id))?.rules ?? []) {
      if (remote.kind === "group") remoteGroups.add(remote.id);
      if (remote.kind === "address-group") addressGroups.add(remote.id);
    }
  }
  for (const id of networks) {
    const policyId = lastGood(resources.networks.get(id))?.qosPolicyId;
    if (policyId !== undefined) policies.add(policyId);
  }
  return { ports, groups, remoteGroups, addressGroups, networks, policies };
}

/** Most new rules name no new remote group, which leaves the closure as it is. */
export function nameTheSame(a: SecurityGroup | undefined, b: SecurityGroup | undefined): boolean {
  return a !== undefined && b !== undefined && same(remotesOf(a).toSorted(), remotesOf(b).toSorted());
}

/** Most pushes of a port change only its status, which leaves the closure as it is. */
export function dependOnTheSame(a: Port | undefined, b: Port | undefined): boolean {
  if (a === undefined || b === undefined) return false;
  const links = (port: Port): string =>
    JSON.stringify([port.networkId, port.qosPolicyId, port.groupIds, port.bindings, port.distributedBindings]);
  return links(a) === links(b);
}

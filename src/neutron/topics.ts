// What the agent listens to.
import type { Settings } from "../config/settings.js";
import type { Subscription } from "../messaging/session.js";
import { BRIDGING_SLACK_MS, laterVersions, type ObjectType, pushTopic, VERSION_CACHE_MS } from "./versions.js";

const NOTIFIER = "q-agent-notifier";
export const L2POPULATION_TOPIC = `${NOTIFIER}-l2population-update`;

export function objectTypesFor({ firewall, qos, trunks }: Settings): ObjectType[] {
  const types: ObjectType[] = ["Port", "Network"];
  if (firewall.enabled && firewall.driver !== "noop") types.push("SecurityGroup", "SecurityGroupRule", "AddressGroup");
  if (qos) types.push("QosPolicy");
  if (trunks) types.push("Trunk", "SubPort");
  return types;
}

export function noticeSubscriptions({ host, tunnels, distributedRouting }: Settings): Subscription[] {
  const subscriptions: Subscription[] = [];
  if (tunnels) subscriptions.push({ topic: `${NOTIFIER}-tunnel-delete` });
  if (tunnels?.l2population === false) subscriptions.push({ topic: `${NOTIFIER}-tunnel-update` });
  if (tunnels?.l2population) subscriptions.push({ topic: L2POPULATION_TOPIC, host });
  if (distributedRouting) subscriptions.push({ topic: `${NOTIFIER}-dvr-update` });
  return subscriptions;
}

/** A later server takes a minute to begin publishing our versions. Meanwhile we hear its own. */
export function pushSubscriptions(type: ObjectType): Subscription[] {
  const bridging = laterVersions(type).map((version) => ({
    topic: pushTopic(type, version),
    forMs: VERSION_CACHE_MS + BRIDGING_SLACK_MS,
  }));
  return [{ topic: pushTopic(type) }, ...bridging];
}

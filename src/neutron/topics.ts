// What the agent listens to.
import type { Subscription } from "../messaging/session.js";
import { BRIDGING_SLACK_MS, laterVersions, type ObjectType, pushTopic, VERSION_CACHE_MS } from "./versions.js";

/** The start of the topics on which the server tells agents of anything but its objects. */
export const NOTIFIER = "q-agent-notifier";

/** A later server takes a minute to begin publishing our versions. Meanwhile we hear its own. */
export function pushSubscriptions(type: ObjectType): Subscription[] {
  const bridging = laterVersions(type).map((version) => ({
    topic: pushTopic(type, version),
    forMs: VERSION_CACHE_MS + BRIDGING_SLACK_MS,
  }));
  return [{ topic: pushTopic(type) }, ...bridging];
}

// Which versions of Neutron's objects we ask for, and where their pushes arrive.
import type { Subscription } from "../messaging/session.js";

export interface ObjectType {
  readonly name: string;
  /** Zed's, which every later server can still produce. A version above the server's would break its pushes to all. */
  readonly version: string;
  /** Later releases' own versions. They add fields and change none that we read. */
  readonly laterVersions?: readonly string[];
  /** How many objects one push may hold, if the server pushes this type in bulk. */
  readonly mostPerPush?: number;
}

/** The types that the resource cache can keep. A feature declares any other in its own folder. */
export const Objects = {
  Port: { name: "Port", version: "1.7", laterVersions: ["1.8", "1.9", "1.10", "1.11"] },
  Network: { name: "Network", version: "1.1", laterVersions: ["1.2", "1.3"] },
  SecurityGroup: { name: "SecurityGroup", version: "1.5", laterVersions: ["1.6"] },
  SecurityGroupRule: { name: "SecurityGroupRule", version: "1.2", laterVersions: ["1.3"] },
  AddressGroup: { name: "AddressGroup", version: "1.2" },
  QosPolicy: { name: "QosPolicy", version: "1.10" },
} satisfies Record<string, ObjectType>;

/** Each server process caches the versions to publish for 60 s. Until then it may publish its own alone. */
export const VERSION_CACHE_MS = 65_000;
/** The later versions are heard for this much longer than that, to leave time for the first report. */
export const BRIDGING_SLACK_MS = 10_000;

export function pushTopic(type: ObjectType, version = type.version): string {
  return `neutron-vo-${type.name}-${version}`;
}

/** A later server takes a minute to begin publishing our versions. Meanwhile we hear its own. */
export function pushSubscriptions(type: ObjectType): Subscription[] {
  const bridging = (type.laterVersions ?? []).map((version) => ({
    topic: pushTopic(type, version),
    forMs: VERSION_CACHE_MS + BRIDGING_SLACK_MS,
  }));
  return [{ topic: pushTopic(type) }, ...bridging];
}

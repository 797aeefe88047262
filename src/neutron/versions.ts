// Which versions of Neutron's objects we ask for, and where their pushes arrive.

/** Zed's, which every later server can still produce. A version above the server's would break its pushes to all. */
export const OBJECT_VERSIONS = {
  Port: "1.7",
  Network: "1.1",
  Subnet: "1.1",
  SecurityGroup: "1.5",
  SecurityGroupRule: "1.2",
  AddressGroup: "1.2",
  QosPolicy: "1.10",
  Trunk: "1.1",
  SubPort: "1.0",
} as const;

export type ObjectType = keyof typeof OBJECT_VERSIONS;

/** Later releases' own versions. They add fields and change none that we read. */
const LATER_VERSIONS: Partial<Record<ObjectType, readonly string[]>> = {
  Port: ["1.8", "1.9", "1.10", "1.11"],
  Network: ["1.2", "1.3"],
  Subnet: ["1.2"],
  SecurityGroup: ["1.6"],
  SecurityGroupRule: ["1.3"],
};

/** Each server process caches the versions to publish for 60 s. Until then it may publish its own alone. */
export const VERSION_CACHE_MS = 65_000;
/** The later versions are heard for this much longer than that, to leave time for the first report. */
export const BRIDGING_SLACK_MS = 10_000;

export function laterVersions(type: ObjectType): readonly string[] {
  return LATER_VERSIONS[type] ?? [];
}

export function pushTopic(type: ObjectType, version: string = OBJECT_VERSIONS[type]): string {
  return `neutron-vo-${type}-${version}`;
}

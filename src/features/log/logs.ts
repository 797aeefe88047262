// The server's log resources, and what they ask of one port.
import * as z from "zod";
import { demandOf, MOST_LOOKUPS } from "../../model/filter-limits.js";
import { isFiltered, type PortConfig } from "../../model/host.js";
import { DIRECTIONS } from "../../model/objects.js";
import { lastGood, type Resources } from "../../model/resources.js";
import { remembered } from "../../model/same.js";
import type { Uuid } from "../../model/values.js";
import { optional, uuid } from "../../neutron/decode/check.js";
import type { ReplicaSpec } from "../../neutron/replica.js";

/** The text has to fit in a flow. */
const MOST_IDS = 50;

const logResource = z.object({
  id: uuid,
  project_id: optional(z.string()),
  resource_type: z.string(),
  resource_id: optional(uuid),
  target_id: optional(uuid),
  event: z.enum(["ACCEPT", "DROP", "ALL"]),
  enabled: z.boolean(),
});

export type LogResource = z.infer<typeof logResource>;

export const LOGS: ReplicaSpec<LogResource> = {
  type: { name: "Log", version: "1.0" },
  what: "log resources",
  key: ["id"],
  schema: logResource,
};

/** Each `label` is the start of a line in the packet log. */
export interface Logging {
  /** `groupIds` is absent if it does not matter which group allows the packet. */
  readonly accept?: { readonly label: string; readonly groupIds?: readonly Uuid[] };
  readonly drop?: { readonly label: string };
}

/** By the port, group or project that each covers. */
const bySubject = remembered((all: readonly LogResource[]): ReadonlyMap<string, readonly LogResource[]> => {
  const index = new Map<string, LogResource[]>();
  for (const log of all.filter(({ enabled, resource_type }) => enabled && resource_type === "security_group")) {
    const subject = log.target_id ?? log.resource_id ?? `project ${log.project_id ?? ""}`;
    (index.get(subject) ?? index.set(subject, []).get(subject))?.push(log);
  }
  return index;
});

function labelOf(action: string, logs: readonly LogResource[], portId: Uuid): string {
  const project = (logs[0]?.project_id || "None").slice(0, 255).replace(/[^\w.@-]/g, "?");
  const ids = logs.slice(0, MOST_IDS).map(({ id }) => `'${id}'`);
  return `action=${action} project_id=${project} log_resource_ids=[${ids.join(", ")}] vm_port=${portId}`;
}

/** The logged groups are tried once more than the others, which must not take the port beyond its share of look-ups. */
function canTryTwice(port: PortConfig, logged: readonly Uuid[], resources: Resources): boolean {
  const groups = [...port.groupIds, ...logged].flatMap((id) => lastGood(resources.groups.get(id)) ?? []);
  const demands = groups.map((group) => demandOf(group, resources));
  return DIRECTIONS.every((side) => demands.reduce((n, { remotes }) => n + 1 + remotes[side].length, 0) < MOST_LOOKUPS);
}

export function loggingOf(port: PortConfig, all: readonly LogResource[], resources: Resources): Logging | undefined {
  if (!isFiltered(port)) return undefined;
  const { portId, groupIds } = port;
  const project = lastGood(resources.ports.get(portId))?.projectId;
  const subjects = [portId, ...groupIds, ...(project ? [`project ${project}`] : [])];
  const logs = subjects.flatMap((subject) => bySubject(all).get(subject) ?? []);
  const drops = logs.filter(({ event }) => event !== "ACCEPT");
  const accepts = logs.filter(({ event, resource_id: id }) => event !== "DROP" && (!id || groupIds.includes(id)));
  if (drops.length + accepts.length === 0) return undefined;
  const logged = groupIds.filter((id) => accepts.some(({ resource_id }) => (resource_id ?? id) === id));
  const apart = logged.length < groupIds.length && !port.curtailed && canTryTwice(port, logged, resources);
  return {
    accept: accepts[0] && { label: labelOf("ACCEPT", accepts, portId), groupIds: apart ? logged : undefined },
    drop: drops[0] && { label: labelOf("DROP", drops, portId) },
  };
}

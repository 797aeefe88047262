import type { Member, Network, Port, QosPolicy, SecurityGroup } from "./objects.js";
import type { Uuid } from "./values.js";

/** A part that cannot be used. The rest of its object works without it, and allows no more than it would with it. */
export interface LeftOut {
  readonly what: string;
  readonly reason: string;
}

/** What the server has said of one object. Unknown is not absent: no answer yet means no entry at all. */
export type Answer<T> =
  | { readonly kind: "found"; readonly value: T; readonly leftOut?: readonly LeftOut[] }
  | { readonly kind: "absent" }
  | { readonly kind: "unreadable"; readonly reason: string; readonly last?: T };

/** The part of the cloud that concerns this host. A value keeps its identity for as long as it is unchanged. */
export interface Resources {
  readonly ports: ReadonlyMap<Uuid, Answer<Port>>;
  readonly networks: ReadonlyMap<Uuid, Answer<Network>>;
  readonly groups: ReadonlyMap<Uuid, Answer<SecurityGroup>>;
  /** By the id of the remote group or address group that a rule names. */
  readonly members: ReadonlyMap<Uuid, Answer<readonly Member[]>>;
  readonly qosPolicies: ReadonlyMap<Uuid, Answer<QosPolicy>>;
}

export const NO_RESOURCES: Resources = {
  ports: new Map(),
  networks: new Map(),
  groups: new Map(),
  members: new Map(),
  qosPolicies: new Map(),
};

/** The newest readable value, if there is one. */
export function lastGood<T>(answer: Answer<T> | undefined): T | undefined {
  if (answer?.kind === "found") return answer.value;
  return answer?.kind === "unreadable" ? answer.last : undefined;
}

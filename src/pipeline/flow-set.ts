import type { PortConfig, VlanMapping } from "../model/host.js";
import type { Uuid } from "../model/values.js";
import type { Flow } from "../ovs/openflow/flow.js";

/** Whose flows these are. No two flow sets may have one name. */
export interface Owner {
  /** In Neutron's terms, such as `port/ID/OFPORT`, `group/ID` or `network/ID/LOCAL-VLAN`. */
  readonly name: string;
  /** The ports that are not ready without these flows. Flows that all ports need are never quarantined. */
  readonly neededBy?:
    | "all"
    | Pick<PortConfig, "portId" | "ofport">
    | { readonly localVlan: number; readonly isUplink: boolean }
    | { readonly anyOfGroups: readonly Uuid[] };
}

export function sharedOwner(name: string): Owner {
  return { name, neededBy: "all" };
}

/** The name has the ofport in it, so that last good flows never outlive the number that they match. */
export function portOwner(port: PortConfig, suffix = ""): Owner {
  return { name: `port/${port.portId}/${port.ofport}${suffix}`, neededBy: port };
}

/** Ports need their network's own flows and those of its uplink. They are ready without any other. */
export function networkOwner({ networkId, localVlan }: VlanMapping, suffix = ""): Owner {
  const isUplink = suffix === "/uplink";
  const neededBy = isUplink || suffix === "" ? { localVlan, isUplink } : undefined;
  return { name: `network/${networkId}/${localVlan}${suffix}`, neededBy };
}

/** Whether the flows are this port's, its network's or its groups'. */
export function isNeededBy({ neededBy }: Owner, port: PortConfig, localVlan: number): boolean {
  if (neededBy === undefined || neededBy === "all") return false;
  if ("localVlan" in neededBy) return neededBy.localVlan === localVlan;
  if ("anyOfGroups" in neededBy) return neededBy.anyOfGroups.some((id) => port.groupIds.includes(id));
  return neededBy.portId === port.portId && neededBy.ofport === port.ofport;
}

/** One owner's flows, as a function and its inputs. They are compiled again only when the inputs differ. */
export interface FlowSet {
  readonly owner: Owner;
  readonly inputs: readonly unknown[];
  /** If there are any, `compile` is called for each, with the item as its last input. */
  readonly items?: readonly object[];
  readonly compile: (...inputs: never) => Flow[];
}

/** `compile` must be a top-level function, because what a closure has captured could change unnoticed. */
export function flowSet<Inputs extends unknown[]>(
  owner: Owner,
  compile: (...inputs: Inputs) => Flow[],
  ...inputs: Inputs
): FlowSet {
  return { owner, inputs, compile };
}

/** For an owner with many rules or members. While the inputs stay the same, only the new items are compiled. */
export function flowSetOfEach<Item extends object, Inputs extends unknown[]>(
  owner: Owner,
  items: readonly Item[],
  compile: (...inputs: [...Inputs, Item]) => Flow[],
  ...inputs: Inputs
): FlowSet {
  return { owner, inputs, items, compile };
}

import type { Flow } from "../openflow/flow.js";

/** Whose flows these are, in Neutron's terms: `port/ID/OFPORT`, `group/ID`, `network/ID/LOCAL-VLAN` and so on. */
export type Owner = string;

/** One owner's share of the pipeline. It is compiled again only when its inputs differ. */
export interface Part {
  readonly owner: Owner;
  readonly inputs: readonly unknown[];
  readonly compile: (...inputs: never) => Flow[];
}

/** `compile` must be a top-level function: what it captured from a closure could change unnoticed. */
export function part<Inputs extends unknown[]>(
  owner: Owner,
  compile: (...inputs: Inputs) => Flow[],
  ...inputs: Inputs
): Part {
  return { owner, inputs, compile };
}

import type { Flow } from "../openflow/flow.js";

/** Whose flows these are, in Neutron's terms: `port/ID/OFPORT`, `group/ID`, `network/ID/LOCAL-VLAN` and so on. */
export type Owner = string;

/** One owner's share of the pipeline. It is compiled again only when its inputs differ. */
export interface Part {
  readonly owner: Owner;
  readonly inputs: readonly unknown[];
  /** If there are any, `compile` is called for each, with it as the last input. */
  readonly items?: readonly object[];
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

/** For an owner with many rules or members. While the inputs stay the same, only the new items are compiled. */
export function partOfEach<Item extends object, Inputs extends unknown[]>(
  owner: Owner,
  items: readonly Item[],
  compile: (...inputs: [...Inputs, Item]) => Flow[],
  ...inputs: Inputs
): Part {
  return { owner, inputs, items, compile };
}

// The `dropped` hook. A flow that drops a port's packet says why, and the features that care get a look at it.
import { resubmit, set, type Action } from "../ovs/openflow/actions.js";
import { flowsFor, type Flow } from "../ovs/openflow/flow.js";
import { Int, Reg } from "./tables.js";

/** Values of `Reg.dropReason`. They stay in the switch across releases. */
export const DropReason = {
  "no-ingress-rule": 1,
  "no-egress-rule": 2,
  "spoofed-source": 3,
  "invalid-connection": 4,
  "not-wired": 5,
  /** No rule could allow it: a guest's DHCP offer, router advertisement, VLAN tag or other ethertype. */
  forbidden: 6,
} as const;
export type DropReason = keyof typeof DropReason;

export function dropReasonOf(value: number | undefined): DropReason | undefined {
  return (Object.keys(DropReason) as DropReason[]).find((reason) => DropReason[reason] === value);
}

/** Each belongs to one feature, whose flows match `Reg.port` and `Reg.dropReason`, and send the packet to no port. */
const HOOKS = [Int.dropCounting, Int.dropSampling, Int.dropLogging];

/** `Reg.port` must hold the port whose packet this is. */
export function dropFor(reason: DropReason): Action[] {
  return [set(Reg.dropReason, DropReason[reason]), resubmit(Int.dropped)];
}

export function isDrop(actions: string): boolean {
  return actions === "drop" || actions.endsWith(resubmit(Int.dropped));
}

/** From a flow's actions, as the switch prints them. */
export function dropReasonIn(actions: string): DropReason | undefined {
  return isDrop(actions)
    ? dropReasonOf(Number(new RegExp(`:(\\w+)->${Reg.dropReason}`).exec(actions)?.[1]))
    : undefined;
}

/** Whether the packet's fate is settled before it comes to this table of br-int. */
export function isAfterDrop(table: number): boolean {
  return table >= Int.dropped.id && table < Int.dropped.id + 10;
}

export function compileDropHook(bridge: string): Flow {
  return flowsFor(bridge, "show a dropped packet to those who count or log it")(
    Int.dropped,
    0,
    {},
    HOOKS.map(resubmit),
  );
}

import type { Meter } from "../model/meter.js";
import { type RowChange, type SwitchView, findPortRow } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import type { Flow } from "../ovs/openflow/flow.js";
import type { FlowSet } from "./flow-set.js";

/** One owner's changes to OVSDB, which are made together or not at all. */
export interface Write {
  readonly owner: string;
  readonly changes: readonly (RowChange | undefined)[];
  /** Set if the write undoes somebody else's change. The log then says "Repaired" and this. */
  readonly repairs?: string;
  /** A port that is deleted only once this bridge has its new flows. What the bridge has learned behind it goes too. */
  readonly retires?: { readonly bridge: string; readonly ofport: number | undefined };
}

/** Carries over what the Python agent's flows on br-int have learned. They go on learning until the swap sweeps them. */
export interface Inheritance {
  /** These join that agent's flows before the swap, and learn the same things in holdfast's tables. */
  readonly learners: readonly Flow[];
  /** Reads what was learned before the learners were there. The swap adds these, as if the switch had learned them. */
  readonly read: () => Promise<string[]>;
}

/** What a feature wants the switch to have. The dataplane writes it, in this order. */
export interface Contribution {
  /** Rows that flows depend on, or that a port is not ready without. ovs-vswitchd applies them before the flows. */
  readonly earlyRows?: readonly Write[];
  readonly meters?: ReadonlyMap<number, Meter>;
  /** Used only at a take-over. */
  readonly inheritance?: Inheritance;
  readonly flows?: readonly FlowSet[];
  readonly lateRows?: readonly Write[];
  /** The local VLANs whose flood lists are still missing. Their ports are not ready. */
  readonly unreachable?: readonly number[];
  /** The ports that get their flows and their tags, but lack something outside the switch. They are not ready. */
  readonly unready?: readonly Uuid[];
  /** By owner: why ovs-vswitchd cannot use a row that it was given. This keeps the host out of sync. */
  readonly failures?: ReadonlyMap<string, string>;
}

function ownerOf({ bridges }: SwitchView, change: RowChange): string {
  if (change.kind === "add-manager") return `manager/${change.target}`;
  if (change.kind === "add-bridge") return `bridge/${change.name}`;
  if (change.kind === "add-port") return `interface/${change.name}`;
  if (change.kind === "put-qos") return `qos/${change.spec.externalIds.id ?? ""}`;
  if ("qos" in change || "queue" in change) return `qos/${"qos" in change ? change.qos : change.queue}`;
  const uuid = "port" in change ? change.port : "interface" in change ? change.interface : change.bridge;
  const bridge = [...bridges.values()].find((row) => row.uuid === uuid);
  if (bridge) return `bridge/${bridge.name}`;
  const found = findPortRow(bridges, uuid);
  return found ? `interface/${found.port.name}` : "a row that is gone";
}

/** For changes that do not depend on each other. Each is owned by the row that it writes. */
export function writesByRow(view: SwitchView, changes: readonly RowChange[], repairs?: string): Write[] {
  return changes.map((change) => ({ owner: ownerOf(view, change), changes: [change], repairs }));
}

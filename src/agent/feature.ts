import type { Host, Wiring } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import type { Obstacle } from "../model/wiring.js";
import type { Part } from "../pipeline/part.js";
import type { Overdue } from "../util/backlog.js";
import type { RowWriter } from "./row-writer.js";

export interface FeatureEvents {
  readonly wake: () => void;
  /** Every write to OVSDB goes through it. */
  readonly writer: RowWriter;
  /** Something that somebody else had changed has been put right. */
  readonly repaired: (what: string) => void;
}

/**
 * Something that a host may run besides ports, networks and filters. It gathers its own input and calls `wake` when
 * that changes. It writes only when the reconciler calls it, which is never before the server has answered.
 */
export interface Feature {
  /** At the start of each pass: the switch, and the ports that would be wired if this feature agrees. */
  observe?(view: SwitchView, ports: readonly Wiring[]): void;
  /** Why this port cannot be wired, or wired anew, yet. */
  obstacle?(port: Wiring): Obstacle | undefined;
  /** What the first write of flows still waits for. */
  lacks?(): string | undefined;
  /** Writes what the flows will depend on. Unless `intact`, br-int may have lost that too, as it may its flows. */
  beforeFlows?(host: Host, intact: boolean): Promise<void>;
  parts?(host: Host): Part[];
  /** Writes the rest. Ports are called ready after this. */
  afterFlows?(host: Host): Promise<void>;
  /** Its work with the server that has waited longest. */
  readonly oldestDue?: Overdue | undefined;
  stop?(): void;
}

// All that the diagnostics and the service may know of a running agent.
import type { AdoptedState } from "../dataplane/adoption.js";
import type { Settings } from "../config/settings.js";
import type { BridgeStatus, Status, SwitchRestart } from "../control/shapes.js";
import type { Switch } from "../dataplane/switch.js";
import type { Resources } from "../model/resources.js";
import type { SwitchView } from "../model/switch.js";
import type { LinkState } from "../neutron/link.js";
import type { OvsdbState } from "../ovs/ovsdb/ovsdb.js";
import type { OwnedFlow } from "../pipeline/desired.js";
import type { Owner } from "../pipeline/flow-set.js";
import type { PortState } from "../ports/state.js";
import type { Restored } from "../saved-state/keys.js";
import type { Tracer } from "./tracer.js";

export type Phase =
  /** Something around the agent is missing. The switch keeps what it has. */
  | { readonly name: "holding"; readonly reason: string }
  | { readonly name: "syncing"; readonly reason: string }
  /** Nothing is missing, but packets do not meet what the server says, or work is overdue. */
  | { readonly name: "out-of-sync"; readonly reason: string }
  | { readonly name: "in-sync"; readonly reason?: undefined };

export type Problem = Status["problems"][number];

export interface BridgeSnapshot extends Omit<BridgeStatus, "cookie"> {
  readonly cookie: bigint;
  /** Whether this run's flows have replaced its predecessor's. */
  readonly swapped: boolean;
  readonly desired: () => OwnedFlow[];
}

/** The agent's state at one instant. What would be costly to copy is a function, which reads it when it is called. */
export interface Snapshot {
  readonly settings: Settings;
  readonly phase: Phase;
  readonly problems: readonly Problem[];
  /** False while a pass is stuck. No outage around the agent makes this false. */
  readonly live: boolean;
  readonly lastSync: number | undefined;
  readonly repairs: number;
  /** Present while the host runs on saved state. */
  readonly restored: Restored | undefined;
  /** Whose flows br-int had at the start. */
  readonly found: AdoptedState["pipeline"] | undefined;
  readonly link: LinkState;
  readonly ovsdb: OvsdbState;
  readonly view: SwitchView | undefined;
  /** br-int comes first. */
  readonly bridges: readonly [BridgeSnapshot, ...BridgeSnapshot[]];
  readonly ports: readonly PortState[];
  readonly resources: Resources;
  readonly quarantined: ReadonlyMap<string, string>;
  readonly owners: () => Owner[];
  readonly tracers: readonly Tracer[];
}

/** The switch, with no way to change it. */
export interface SwitchReader {
  readonly ovsdb: Pick<Switch["ovsdb"], "catchUp">;
  readonly ofctl: Pick<Switch["ofctl"], "dump" | "normalize">;
  readonly vswitchd: Pick<Switch["vswitchd"], "call">;
}

export type RestartState = Omit<SwitchRestart, "run" | "ovsdb">;

export interface ObservedAgent {
  readonly phase: Phase;
  readonly switchRestart: RestartState;
  snapshot(): Snapshot;
  /** Pulls everything again and audits the switch. The phase is `syncing` until that is done. */
  resync(): void;
  /** Keeps `flow-restore-wait` set for each restart of ovs-vswitchd, until the signal is aborted. */
  holdSwitch(until: AbortSignal): void;
  on(event: "change", listener: () => void): unknown;
  off(event: "change", listener: () => void): unknown;
}

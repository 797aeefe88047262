// The state of one port on br-int, and the only function that changes it.
//
//   undecided ─► installing ─► committed ─► effective ─► installed
//       │          ▲    ▲          │            │            │
//       ▼          │    └──────────┴────────────┴────────────┤ its config changes, or the switch loses its flows
//    blocked ──────┘                                         │
//       ▲────────────────────────────────────────────────────┘ the server or the switch refuses it
//
//   needs-down ─► clearing-record ─► needs-up ◄─► up
//
// An event changes the facts, and both stages follow from the facts. So a stage cannot claim what the switch lacks.
import type { Blocker } from "../model/decision.js";
import type { HostSettings, PortConfig, VlanMapping } from "../model/host.js";
import type { Port } from "../model/objects.js";
import { lastGood, type Answer } from "../model/resources.js";
import { renewed } from "../model/same.js";
import { isMarked, Key, type Vif } from "../model/vif.js";
import { isAbout, isReportDue, isUpRecord, mayBeReported, type UpReport } from "./report-record.js";

/** What the switch is known to have for a port. */
interface InstalledConfig {
  readonly config: PortConfig;
  readonly localVlan: number;
  /** The flood list of its network is installed too. */
  readonly reachable: boolean;
}

interface Facts {
  readonly vif: Vif;
  /** It had a local VLAN when the agent started, or got one before the first write. So it may be carrying traffic. */
  readonly adopted: boolean;
  /** If two interfaces claim one port, the one with the higher rank is wired. */
  readonly rank: number;
  /** The server's description that `config` was decided on. */
  readonly answer: Answer<Port> | undefined;
  /** What its flows should be. A port that is blocked but not refused keeps its last config, less what it has lost. */
  readonly config: PortConfig | undefined;
  readonly mapping: VlanMapping | undefined;
  readonly configBlocker: Blocker | undefined;
  /** Flows that it needs are quarantined. */
  readonly flowBlocker: Blocker | undefined;
  /** The switch has confirmed these flows and this tag. */
  readonly committed: InstalledConfig | undefined;
  /** The datapath's cache has caught up with them too, so the next packet meets them. */
  readonly effective: InstalledConfig | undefined;
  /** If the interface has `holdfast-installed`, that was written for this generation, whose flows are still there. */
  readonly markValid: boolean;
  /** Nova waits for a change to ACTIVE, so a port that is plugged again must pass through DOWN. */
  readonly owesDown: boolean;
  readonly reported: UpReport | undefined;
}

export interface PortState extends Facts {
  readonly blocker: Blocker | undefined;
  readonly stage: "undecided" | "blocked" | "installing" | "committed" | "effective" | "installed";
  readonly report: "needs-down" | "clearing-record" | "needs-up" | "up";
}

export type PortEvent =
  | { readonly kind: "row-changed"; readonly vif: Vif }
  | { readonly kind: "adopted"; readonly pipeline: "holdfast" | "other" | "none" }
  | {
      readonly kind: "decided";
      readonly answer?: Answer<Port>;
      readonly config?: PortConfig;
      readonly blocker?: Blocker;
    }
  | { readonly kind: "mapped"; readonly mapping: VlanMapping }
  | { readonly kind: "flows-checked"; readonly blocker: Blocker | undefined }
  | { readonly kind: "committed" | "revalidated"; readonly installed: InstalledConfig }
  | { readonly kind: "marked"; readonly installed: InstalledConfig | undefined; readonly written: boolean }
  | { readonly kind: "opened" | "flows-lost" | "seen-down" }
  | { readonly kind: "reported-up"; readonly report: UpReport };

const NO_FLOWS = { committed: undefined, effective: undefined, markValid: false };
const REFUSED = { ...NO_FLOWS, config: undefined, mapping: undefined, flowBlocker: undefined };

function changesFor(state: PortState, event: PortEvent): Partial<Facts> {
  switch (event.kind) {
    case "row-changed":
      return { vif: event.vif };
    case "adopted": {
      if (!state.adopted) return {};
      // Another agent has reported the ports that it wired, and has left our records to go out of date.
      if (event.pipeline === "other") return { owesDown: false, reported: undefined };
      const record = state.vif.interface.externalIds[Key.reported];
      return event.pipeline === "none" || (record !== undefined && !isAbout(record, state.vif)) ? NO_FLOWS : {};
    }
    case "opened":
      return { adopted: true };
    case "decided": {
      const decided = { answer: event.answer, configBlocker: renewed(state.configBlocker, event.blocker) };
      if (event.blocker?.kind === "refused") return { ...decided, ...REFUSED, owesDown: true, reported: undefined };
      return { ...decided, config: renewed(state.config, event.config) };
    }
    case "mapped":
      return { mapping: renewed(state.mapping, event.mapping) };
    case "flows-checked":
      return { flowBlocker: renewed(state.flowBlocker, event.blocker) };
    case "committed":
      return { committed: renewed(state.committed, event.installed) };
    case "revalidated":
      return event.installed === state.committed ? { effective: event.installed } : {};
    case "marked":
      // The switch may have lost the flows during the write. The next pass then withdraws the mark.
      return { markValid: event.written && event.installed === state.effective };
    case "flows-lost":
      return NO_FLOWS;
    case "seen-down":
      return { owesDown: false, reported: undefined };
    case "reported-up":
      return state.config ? { owesDown: false, reported: event.report } : {};
  }
}

export function hasValidMark({ vif, config, markValid }: Facts): boolean {
  return markValid && isMarked(vif) && vif.interface.externalIds[Key.installedVersion] === config?.version;
}

/** Whether its packets meet the flows for what the server says now. */
export function isEffective({ stage }: Pick<PortState, "stage">): boolean {
  return stage === "effective" || stage === "installed";
}

function stageOf(facts: Facts): PortState["stage"] {
  const { config, mapping } = facts;
  const isCurrent = (installed: InstalledConfig | undefined): boolean =>
    installed?.config === config && installed?.localVlan === mapping?.localVlan;
  if (facts.flowBlocker ?? facts.configBlocker) return "blocked";
  if (config === undefined) return "undecided";
  if (isCurrent(facts.effective)) return hasValidMark(facts) ? "installed" : "effective";
  return isCurrent(facts.committed) ? "committed" : "installing";
}

function reportStageOf(facts: Facts, stage: PortState["stage"], settings: HostSettings): PortState["report"] {
  const { vif, config, reported, effective } = facts;
  const port = lastGood(facts.answer);
  if (facts.owesDown) return "needs-down";
  if (reported === undefined) return Key.reported in vif.interface.externalIds ? "clearing-record" : "needs-up";
  if (!config || !port || !isEffective({ stage }) || !mayBeReported(port, config, effective, settings))
    return "needs-up";
  return isReportDue(vif, port, config, reported, settings) ? "needs-up" : "up";
}

function withStages(facts: Facts, settings: HostSettings): PortState {
  const stage = stageOf(facts);
  const blocker = facts.flowBlocker ?? facts.configBlocker;
  return { ...facts, blocker, stage, report: reportStageOf(facts, stage, settings) };
}

/** Returns `state` itself if the event changes nothing. */
export function transition(state: PortState, event: PortEvent, settings: HostSettings): PortState {
  const changes = changesFor(state, event);
  for (const key in changes) {
    const fact = key as keyof Facts;
    if (changes[fact] !== state[fact]) return withStages({ ...state, ...changes }, settings);
  }
  return state;
}

/** `before` is the last generation on the same Interface row, if there was one. */
export function initialState(
  { vif, adopted, rank }: Pick<Facts, "vif" | "adopted" | "rank">,
  before: PortState | undefined,
  settings: HostSettings,
): PortState {
  const record = adopted ? vif.interface.externalIds[Key.reported] : undefined;
  const up = record !== undefined && isUpRecord(record, vif) ? { record } : undefined;
  // A new iface-id-ver alone is no new plug-in to the server, and a DOWN would cut the guest off from its tunnel peers.
  const samePlug = before?.vif.claim === vif.claim && before.vif.interface.ofport === vif.interface.ofport;
  const { owesDown, reported } = samePlug
    ? before
    : { owesDown: !adopted || (record !== undefined && !up), reported: up };
  const undecided = { ...REFUSED, answer: undefined, configBlocker: undefined };
  return withStages({ vif, adopted, rank, ...undecided, markValid: adopted, owesDown, reported }, settings);
}

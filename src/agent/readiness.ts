// A port's way to being called ready. All of it belongs to one incarnation: one Interface row with one iface-id,
// iface-id-ver and ofport. When any of them changes there is a new Plug, and work for the old one finds nobody to tell.
//
//   unwired ──► wiring ──► wired ──► installed ──► up
//      ▲           ▲          │           │          │
//      │           └──────────┴───────────┴──────────┤  the port changes, or the switch loses its flows
//      └─────────────────────────────────────────────┘  the server or the switch refuses it
import type { Answer } from "../model/cloud.js";
import { hasDevice, type LocalNetwork, type Wiring } from "../model/host.js";
import type { Port } from "../model/objects.js";
import type { RowChange } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { guardOf, isMarked, Key, type Vif } from "../model/vif.js";
import type { Obstacle, Verdict } from "../model/wiring.js";
import { tagChange } from "../pipeline/port-rows.js";
import { noteChange } from "./notes.js";

/** What the switch is known to have of a port. */
export interface Proof {
  readonly wiring: Wiring;
  readonly localVlan: number;
  /** Its network's flood list is there too. */
  readonly reachable: boolean;
}

export interface Plug {
  vif: Vif;
  /** It had a local VLAN when the agent started, and so may be carrying traffic. */
  readonly inherited: boolean;
  /** Of two interfaces that claim one port, the higher wins. */
  readonly rank: number;
  /** The server's word that the fields below were decided on. */
  answer?: Answer<Port>;
  /** Its groups in that word, and whether their last change brought a new one. */
  groupChange?: { readonly groupIds: readonly Uuid[]; readonly gained: boolean };
  /** What the row, that word and the groups alone call for. */
  verdict?: Verdict;
  /** What it should have. With an obstacle other than a refusal, that is its last wiring, less what it has lost. */
  wiring?: Wiring;
  network?: LocalNetwork;
  obstacle?: Obstacle;
  /** The switch has confirmed these flows and this tag. */
  confirmed?: Proof;
  /** The datapath's cache has caught up with them too, so that the next packet meets them. */
  effective?: Proof;
  /** The mark on the row, if there is one, was earned by this incarnation and its flows are still there. */
  markHolds: boolean;
  /** What `holdfast-reported` should say. Absent for a port that owes no DOWN and is yet to be reported up. */
  note?: string;
  /** Whether the server still has to be told that it is up. */
  reportDue: boolean;
  /** What it was when a pass last found nothing to do for it. */
  settledAs?: Pick<Plug, "vif" | "answer" | "note" | "effective">;
}

export const PORT_STATES = ["unwired", "wiring", "wired", "installed", "up"] as const;

export type PortState =
  | { readonly name: "unwired" | "wiring" | "wired" | "installed"; readonly waitingFor: string }
  | { readonly name: "up"; readonly waitingFor?: undefined };

/** Whether its packets meet the flows of what the server says now. */
export function isEffective({ wiring, network, obstacle, effective }: Plug): boolean {
  return (
    !obstacle && effective !== undefined && effective.wiring === wiring && effective.localVlan === network?.localVlan
  );
}

function hasAnotherVersionsMark({ version, interface: { externalIds } }: Vif): boolean {
  return (externalIds[Key.installedVersion] ?? version) !== version;
}

function hasTrueMark({ vif, wiring, markHolds }: Plug): boolean {
  return markHolds && isMarked(vif) && vif.interface.externalIds[Key.installedVersion] === wiring?.version;
}

export function stateOf(plug: Plug): PortState {
  if (plug.obstacle) return { name: plug.confirmed ? "wiring" : "unwired", waitingFor: plug.obstacle.reason };
  if (!isEffective(plug)) return { name: "wiring", waitingFor: "waiting for the switch to confirm its flows" };
  if (plug.wiring && !hasDevice(plug.wiring))
    return { name: "wiring", waitingFor: "waiting for the migrating guest's device" };
  if (!hasTrueMark(plug)) {
    const missing = plug.effective?.reachable ? "its mark to be written" : "its network's flood list";
    return { name: "wired", waitingFor: `waiting for ${missing}` };
  }
  return plug.reportDue ? { name: "installed", waitingFor: "the server has not been told yet" } : { name: "up" };
}

/** Before the server has spoken, a mark is as true as the flows that it vouches for. */
export function markWithdrawal(plug: Plug): RowChange | undefined {
  const { vif, wiring, obstacle } = plug;
  const undecided = wiring === undefined && obstacle?.kind !== "refused";
  const stands = undecided ? plug.markHolds && !hasAnotherVersionsMark(vif) : wiring !== undefined && hasTrueMark(plug);
  if (!isMarked(vif) || stands) return undefined;
  const externalIds = { [Key.installed]: null, [Key.installedAt]: null, [Key.installedVersion]: null };
  return { kind: "edit-interface", interface: vif.interface.uuid, edit: { externalIds } };
}

export function markChange(plug: Plug, now: number): RowChange | undefined {
  const { effective } = plug;
  if (!isEffective(plug) || !effective?.reachable || !hasDevice(effective.wiring) || hasTrueMark(plug))
    return undefined;
  const externalIds = {
    [Key.installed]: "true",
    [Key.installedAt]: String(now),
    [Key.installedVersion]: plug.wiring?.version ?? null,
  };
  return {
    kind: "edit-interface",
    interface: plug.vif.interface.uuid,
    edit: { externalIds },
    guard: guardOf(plug.vif),
  };
}

/** Lets later passes leave the plug out, if the switch has all that it should have of it. */
export function settle(plug: Plug): void {
  const { vif, answer, note, effective, confirmed, network } = plug;
  const installed = isEffective(plug) && confirmed === effective && effective?.reachable && hasTrueMark(plug);
  const written = installed && network && !tagChange(vif, network) && !noteChange(plug);
  plug.settledAs = written ? { vif, answer, note, effective } : undefined;
}

/** It compares instead of being told, so no change to a plug can be overlooked. */
export function isSettled(plug: Plug): boolean {
  const { settledAs: was, vif, answer, note, effective, confirmed, markHolds } = plug;
  const unchanged = was?.vif === vif && was.answer === answer && was.note === note && was.effective === effective;
  return unchanged && markHolds && confirmed === effective && isEffective(plug);
}

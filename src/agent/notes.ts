// `holdfast-reported` on an Interface: what the server was last told of it. It spares a restart its up reports, and
// lets a port that was plugged again pass through DOWN even if the agent is killed halfway.
import type { Settings } from "../config/settings.js";
import type { Wiring } from "../model/host.js";
import type { RowChange } from "../model/switch.js";
import { guardOf, Key, type Vif } from "../model/vif.js";
import type { Plug } from "./readiness.js";

function incarnation(vif: Vif): string {
  return `${vif.portId ?? "-"} ofport=${vif.interface.ofport ?? "-"}`;
}

export function unreportedNote(vif: Vif): string {
  return `${incarnation(vif)} unreported`;
}

/** All that an up report covers. When any of it changes, the report is due again. */
export function upNote(vif: Vif, { role, version }: Wiring, { host, tunnels }: Settings): string {
  const facts = `host=${host} role=${role} local_ip=${tunnels?.localIp ?? "-"}`;
  return `${incarnation(vif)} up ${facts}${version === undefined ? "" : ` version=${version}`}`;
}

export function isAbout(note: string, vif: Vif): boolean {
  return note.startsWith(`${incarnation(vif)} `);
}

/** Whether an ACTIVE status can only be left over from an earlier incarnation. */
export function isUnreported({ note, vif }: Plug): boolean {
  return note !== undefined && !note.startsWith(`${incarnation(vif)} up `);
}

export function isBeingErased({ note, vif }: Plug): boolean {
  return note === undefined && vif.interface.externalIds[Key.reported] !== undefined;
}

export function noteChange({ vif, note, wiring }: Plug): RowChange | undefined {
  const written = vif.interface.externalIds[Key.reported];
  if (note === written || (wiring === undefined && written === undefined)) return undefined;
  const edit = { externalIds: { [Key.reported]: note ?? null } };
  return { kind: "edit-interface", interface: vif.interface.uuid, edit, guard: guardOf(vif) };
}

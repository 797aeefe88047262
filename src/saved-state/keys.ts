// What br-int's external_ids say about the saved state. They tie the file to this switch, and outlive a reboot with it.
import { differing, type BridgeRow, type MapEdit } from "../model/switch.js";
import type { Write } from "../pipeline/contribution.js";

const SAVED = "holdfast-saved";
const RESTORED = "holdfast-restored";

/** The one file that may be used: it has this cookie for br-int, and goes up to this serial number at least. */
interface Saved {
  readonly cookie: string;
  readonly serial: number;
}

/** Since when the host has run on saved state, and when that state was last current. Both in milliseconds since 1970. */
export interface Restored {
  readonly since: number;
  readonly heardAt: number;
}

export function savedOf(integration: BridgeRow | undefined): Saved | undefined {
  const [, cookie, serial] = /^(0x[0-9a-f]{1,16}) (\d{1,15})$/.exec(integration?.externalIds[SAVED] ?? "") ?? [];
  return cookie === undefined ? undefined : { cookie, serial: Number(serial) };
}

export function restoredOf(integration: BridgeRow | undefined): Restored | undefined {
  const [, since, heardAt] = /^(\d{1,15}) (\d{1,15})$/.exec(integration?.externalIds[RESTORED] ?? "") ?? [];
  return since === undefined ? undefined : { since: Number(since), heardAt: Number(heardAt) };
}

function edit(integration: BridgeRow | undefined, wanted: MapEdit): Write[] {
  const externalIds = integration && differing(integration.externalIds, wanted);
  if (!integration || !externalIds) return [];
  const change = { kind: "edit-bridge", bridge: integration.uuid, edit: { externalIds } } as const;
  return [{ owner: `bridge/${integration.name}`, changes: [change] }];
}

/** For an agent that installs what the server says. Without `saved`, no file may be used any more. */
export function savedWrites(integration: BridgeRow | undefined, saved?: Saved): Write[] {
  return edit(integration, { [SAVED]: saved ? `${saved.cookie} ${saved.serial}` : null, [RESTORED]: null });
}

export function restoredWrites(integration: BridgeRow | undefined, { since, heardAt }: Restored): Write[] {
  return edit(integration, { [RESTORED]: `${since} ${heardAt}` });
}

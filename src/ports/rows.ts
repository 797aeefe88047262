// The writes that make a port's Interface row say what its state says. Each returns nothing if the row is right.
import { hasDevice } from "../model/host.js";
import type { MapEdit, RowChange } from "../model/switch.js";
import { guardOf, isMarked, Key, type Vif } from "../model/vif.js";
import { tagChange } from "../pipeline/port-rows.js";
import { unreportedRecord } from "./report-record.js";
import { hasValidMark, type PortState } from "./state.js";

function guardedEdit(vif: Vif, externalIds: MapEdit): RowChange {
  return { kind: "edit-interface", interface: vif.interface.uuid, edit: { externalIds }, guard: guardOf(vif) };
}

/** Until the server has described a port, its mark stays for as long as the flows that it vouches for. */
export function markWithdrawal(port: PortState): RowChange | undefined {
  const { vif, config, markValid } = port;
  const isThisVersion = (vif.interface.externalIds[Key.installedVersion] ?? vif.version) === vif.version;
  if (!isMarked(vif) || (config ? hasValidMark(port) : markValid && isThisVersion)) return undefined;
  const externalIds = { [Key.installed]: null, [Key.installedAt]: null, [Key.installedVersion]: null };
  return { kind: "edit-interface", interface: vif.interface.uuid, edit: { externalIds } };
}

export function markChange({ vif, stage, effective }: PortState, now: number): RowChange | undefined {
  if (stage !== "effective" || !effective?.reachable || !hasDevice(effective.config)) return undefined;
  const version = effective.config.version ?? null;
  return guardedEdit(vif, { [Key.installed]: "true", [Key.installedAt]: String(now), [Key.installedVersion]: version });
}

export function recordChange({ vif, config, owesDown, reported }: PortState): RowChange | undefined {
  const [record, written] = [
    owesDown ? unreportedRecord(vif) : reported?.record,
    vif.interface.externalIds[Key.reported],
  ];
  if (record === written || (config === undefined && written === undefined)) return undefined;
  return guardedEdit(vif, { [Key.reported]: record ?? null });
}

/** Whether the switch has all that it should have for the port, so that a pass has nothing to do for it. */
export function isClean(port: PortState): boolean {
  const { vif, stage, committed, effective, mapping } = port;
  const installed = stage === "installed" && committed === effective && effective?.reachable === true;
  return installed && mapping !== undefined && !tagChange(vif, mapping) && !recordChange(port);
}

// The writes that make a port's Port and Interface rows say what its state says. Each returns nothing if the row is right.
import { hasDevice, type VlanMapping } from "../model/host.js";
import { type MapEdit, type RowChange, type PortRow, differing } from "../model/switch.js";
import { guardOf, isMarked, Key, type Vif, DEAD_VLAN } from "../model/vif.js";
import { unreportedRecord } from "./report-record.js";
import { hasValidMark, type PortState } from "./state.js";
import { remembered } from "../model/same.js";

/** What the Python agent reads its local VLANs back from. */
const recordOf = remembered(({ networkId, segment, localVlan }: VlanMapping): MapEdit => ({
  net_uuid: networkId,
  network_type: segment.type,
  physical_network: "physnet" in segment ? segment.physnet : "None",
  segmentation_id: "segmentationId" in segment ? String(segment.segmentationId) : null,
  tag: String(localVlan),
}));

export function isTagged(row: PortRow, localVlan: number): boolean {
  return row.tag === localVlan && row.trunks.length === 0 && (row.vlanMode ?? "access") === "access";
}

/** Makes the port an access port of its network, so that NORMAL floods the network's frames to it. */
export function tagChange(vif: Vif, network: VlanMapping): RowChange | undefined {
  const otherConfig = differing(vif.row.otherConfig, recordOf(network));
  if (isTagged(vif.row, network.localVlan) && otherConfig === undefined) return undefined;
  const edit = { tag: network.localVlan, trunks: [], vlanMode: null, otherConfig };
  return { kind: "edit-port", port: vif.row.uuid, edit, guard: guardOf(vif) };
}

/** Makes the port a trunk of the dead VLAN alone. Access ports of that VLAN would still hear each other. */
export function sealChange({ row }: Vif): RowChange | undefined {
  const sealed = row.tag === DEAD_VLAN && row.vlanMode === "trunk" && row.trunks.join() === String(DEAD_VLAN);
  if (sealed) return undefined;
  return { kind: "edit-port", port: row.uuid, edit: { tag: DEAD_VLAN, trunks: [DEAD_VLAN], vlanMode: "trunk" } };
}

function guardedEdit(vif: Vif, externalIds: MapEdit): RowChange {
  return { kind: "edit-interface", interface: vif.interface.uuid, edit: { externalIds }, guard: guardOf(vif) };
}

/** Tags a port before the first write. A tag without a record of the owed report is taken for a port that is up. */
export function openingChanges({ vif, owesDown }: PortState, network: VlanMapping): (RowChange | undefined)[] {
  const tag = tagChange(vif, network);
  return tag ? [tag, owesDown ? guardedEdit(vif, { [Key.reported]: unreportedRecord(vif) }) : undefined] : [];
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
  const record = owesDown ? unreportedRecord(vif) : reported?.record;
  const written = vif.interface.externalIds[Key.reported];
  if (record === written || (config === undefined && written === undefined)) return undefined;
  return guardedEdit(vif, { [Key.reported]: record ?? null });
}

/** Whether the switch has all that it should have for the port, so that a pass has nothing to do for it. */
export function isClean(port: PortState): boolean {
  const { vif, stage, committed, effective, mapping } = port;
  const installed = stage === "installed" && committed === effective && effective?.reachable === true;
  return installed && mapping !== undefined && !tagChange(vif, mapping) && !recordChange(port);
}

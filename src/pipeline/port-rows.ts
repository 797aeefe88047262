// The Port row of a Neutron port, which decides what NORMAL floods to it.
import type { VlanMapping } from "../model/host.js";
import { remembered } from "../model/same.js";
import { type MapEdit, type PortRow, type RowChange, differing } from "../model/switch.js";
import { DEAD_VLAN, guardOf, type Vif } from "../model/vif.js";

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

/** Makes the port an access port of its network. */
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

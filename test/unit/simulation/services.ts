// The calls of the trunk and DVR services, for the server in memory.
import type { Uuid } from "../../../src/model/values.js";
import type { FakeServer } from "../support/fake-server.js";
import { binding, bindingLevel, dataOf, versioned, type Fields, type SegmentSpec } from "../support/objects.js";
import { HOST } from "../support/settings.js";

export const SUBPORT_SEGMENT: SegmentSpec = { type: "vlan", physnet: "physnet1", id: 102 };

export function trunk(id: Uuid, parentId: Uuid, subPorts: Record<number, Uuid>) {
  const sub_ports = Object.entries(subPorts).map(([vlan, port_id]) =>
    versioned("SubPort", { trunk_id: id, port_id, segmentation_type: "vlan", segmentation_id: Number(vlan) }),
  );
  return versioned("Trunk", { id, port_id: parentId, status: "DOWN", sub_ports });
}

export function serveFeatures(server: FakeServer): void {
  const macs = [{ host: "compute2", mac_address: "fa:16:3f:00:00:02" }];
  Object.assign(server.methods, {
    get_dvr_mac_address_list: () => macs,
    get_dvr_mac_address_by_host: ({ host }: Fields) => {
      macs.push({ host: host as string, mac_address: "fa:16:3f:00:00:01" });
      return macs.at(-1);
    },
    update_subport_bindings: ({ subports }: Fields) => {
      const bound = { bindings: [binding(HOST)], binding_levels: [bindingLevel(HOST, SUBPORT_SEGMENT)] };
      for (const { port_id } of subports as { port_id: Uuid }[])
        server.update(port_id, { ...bound, device_owner: "trunk:subport" });
    },
    update_trunk_status: ({ trunk_id, status }: Fields) => {
      dataOf(server.objects.get(trunk_id as Uuid)!).status = status;
    },
  });
}

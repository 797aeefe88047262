// Plugs and unplugs representors. The Python agent unplugs every port that the server does not list, and we unplug
// only what is known to be a representor.
import type { Host } from "../../model/host.js";
import { lastGood } from "../../model/resources.js";
import type { BridgeRow, InterfaceEdit, RowChange } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { DEAD_VLAN, guardOf, Key, vifOf, vifsOn, type Vif } from "../../model/vif.js";
import type { Contribution, Write } from "../../pipeline/contribution.js";
import { differing } from "../../model/switch.js";
import { VNIC_TYPE, type Bindings, type Representor } from "./bindings.js";

/** In a representor's external_ids. Its value is the MTU that was last requested. */
const MARK = "holdfast-representor";

/** What os-vif writes, and the mark. */
function editFor(id: Uuid, { mac, deviceId, mtu }: Representor): Required<Pick<InterfaceEdit, "externalIds">> {
  const ids = { [Key.id]: id, "iface-status": "active", "attached-mac": mac, "vm-uuid": deviceId };
  return { externalIds: { ...ids, [MARK]: String(mtu ?? "") }, ...(mtu && { mtuRequest: mtu }) };
}

function isLeftOver({ portId, row, interface: member }: Vif, bindings: Bindings, { resources }: Host): boolean {
  if (!portId) return false;
  const own = bindings.get(portId);
  const answer = resources.ports.get(portId);
  if (typeof own === "string" || own?.name === row.name) return false;
  if (MARK in member.externalIds || lastGood(answer)?.bindings.some(({ vnicType }) => vnicType === VNIC_TYPE))
    return true;
  // Its port was deleted before the take-over, and the server now names it as another port's representor.
  return (
    answer?.kind === "absent" && [...bindings.values()].some((it) => typeof it !== "string" && it.name === row.name)
  );
}

/** The change that plugs it, nothing if it is plugged, or why it cannot be. */
function plug(id: Uuid, wanted: Representor, bridge: BridgeRow, { view }: Host): RowChange | string | undefined {
  const { name } = wanted;
  const edit = editFor(id, wanted);
  const home = [...view.bridges.values()].find(({ ports }) => ports.has(name));
  if (!home) return { kind: "add-port", bridge: bridge.uuid, name, portEdit: { tag: DEAD_VLAN }, interfaceEdit: edit };
  const row = bridge.ports.get(name);
  const vif = row && vifOf(row);
  if (vif?.portId !== id) return `${name} is already in use on ${home.name}`;
  const isRight = !differing(vif.interface.externalIds, edit.externalIds);
  return isRight ? undefined : { kind: "edit-interface", interface: vif.interface.uuid, edit, guard: guardOf(vif) };
}

export function representorRows(host: Host, bindings: Bindings): Contribution {
  const bridge = host.view.bridges.get(host.settings.bridges.integration);
  if (!bridge) return {};
  const writes = new Map<string, RowChange>();
  const failures = new Map<string, string>();
  for (const { row } of vifsOn(bridge).filter((vif) => isLeftOver(vif, bindings, host)))
    writes.set(row.name, { kind: "delete-port", bridge: bridge.uuid, port: row.uuid });
  for (const [id, wanted] of bindings) {
    if (typeof wanted === "string") failures.set(`representor/${id}`, wanted);
    // A name that is being freed or taken is looked at again in the next pass.
    else if (!writes.has(wanted.name)) {
      const change = plug(id, wanted, bridge, host);
      if (typeof change === "string") failures.set(`representor/${id}`, change);
      else if (change) writes.set(wanted.name, change);
    }
  }
  const lateRows = Array.from(writes, ([name, change]): Write => ({ owner: `interface/${name}`, changes: [change] }));
  return { lateRows, failures };
}

// tap-meta: the host's own port on br-meta, where the proxy listens.
import type { Machine } from "../../dataplane/machine.js";
import type { BridgeRow } from "../../model/switch.js";
import { DEAD_VLAN } from "../../model/vif.js";
import type { Write } from "../../pipeline/contribution.js";
import { gatewayOf } from "./addresses.js";
import { GATEWAY_MAC } from "./flows.js";
import type { MetadataSettings } from "./options.js";

export const TAP = "tap-meta";

/** On the dead VLAN, so that only the extension's own flows lead to it. */
export function tapWrites(bridge: BridgeRow): Write[] {
  const [row, edit, owner] = [bridge.ports.get(TAP), { tag: DEAD_VLAN }, `interface/${TAP}`];
  if (row) return row.tag === DEAD_VLAN ? [] : [{ owner, changes: [{ kind: "edit-port", port: row.uuid, edit }] }];
  const interfaceEdit = { type: "internal" };
  return [{ owner, changes: [{ kind: "add-port", bridge: bridge.uuid, name: TAP, portEdit: edit, interfaceEdit }] }];
}

/** Changes nothing on a device that is set up. */
export async function setUpTap(machine: Machine, { range }: MetadataSettings): Promise<void> {
  const address = `${gatewayOf(range)}/${range.split("/")[1] ?? ""}`;
  const listing = await machine.run(["ip", "-4", "-oneline", "address", "show", "dev", TAP]);
  const stale = Array.from(listing.matchAll(/ inet ([\d./]+)/g), ([, each = ""]) => each).filter(
    (it) => it !== address,
  );
  const commands = [
    ...stale.toReversed().map((each) => `address delete ${each} dev ${TAP}`),
    `link set dev ${TAP} address ${GATEWAY_MAC} up`,
    `address replace ${address} dev ${TAP}`,
  ];
  await machine.run(["ip", "-batch", "-"], `${commands.join("\n")}\n`);
}

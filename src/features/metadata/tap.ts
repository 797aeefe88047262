// tap-meta: the host's own port on br-meta, where the proxy listens.
import * as z from "zod";
import type { Machine } from "../../dataplane/machine.js";
import type { BridgeRow } from "../../model/switch.js";
import { DEAD_VLAN } from "../../model/vif.js";
import type { Write } from "../../pipeline/contribution.js";
import { parseJson } from "../../util/json.js";
import { ProgramError } from "../../util/program.js";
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

const listing = z.tuple([
  z.object({
    address: z.string(),
    flags: z.array(z.string()),
    addr_info: z.array(z.object({ family: z.string(), local: z.string(), prefixlen: z.int() })),
  }),
]);

/**
 * Changes only what is wrong. The kernel announces even a change to the same value, and the userspace datapath then
 * loses tunnel packets while it reads the host's routes again.
 */
export async function setUpTap(machine: Machine, { range }: MetadataSettings): Promise<void> {
  const [device] =
    listing.safeParse(parseJson(await machine.run(["ip", "-json", "address", "show", "dev", TAP]))).data ?? [];
  if (!device) throw new ProgramError("cannot read what ip has printed");
  const wanted = `${gatewayOf(range)}/${range.split("/")[1] ?? ""}`;
  const found = device.addr_info.flatMap(({ family, local, prefixlen }) =>
    family === "inet" ? `${local}/${prefixlen}` : [],
  );
  const stale = found.filter((address) => address !== wanted);
  const commands = [
    ...stale.toReversed().map((address) => `address delete ${address} dev ${TAP}`),
    ...(device.address === GATEWAY_MAC ? [] : [`link set dev ${TAP} address ${GATEWAY_MAC}`]),
    ...(device.flags.includes("UP") ? [] : [`link set dev ${TAP} up`]),
    // A secondary address goes with its primary one.
    ...(found.includes(wanted) && stale.length === 0 ? [] : [`address replace ${wanted} dev ${TAP}`]),
  ];
  if (commands.length > 0) await machine.run(["ip", "-batch", "-"], `${commands.join("\n")}\n`);
}

// The ports that the server has bound to this host, and that no bridge has.
import type { Snapshot } from "../agent/snapshot.js";
import { Exit, Failure } from "../control/protocol.js";
import type { UnpluggedPort } from "../control/shapes.js";
import { portIdsOf, vifsOn } from "../model/vif.js";
import type { Directory } from "../neutron/directory.js";
import { orFailure } from "../util/errors.js";

const SECONDS = 60;
/** Any other type is another agent's to plug, such as an SR-IOV function. */
const VIF_TYPES = ["ovs", "vhostuser", "binding_failed"];

export async function listUnplugged(look: () => Snapshot, directory: Directory): Promise<UnpluggedPort[]> {
  const bound = await orFailure(directory.find({ "binding:host_id": [look().settings.host] }, SECONDS));
  if (bound instanceof Error) throw new Failure(Exit.no, `Cannot ask the server: ${bound.message}.`);
  const { view, settings } = look();
  if (!view) throw new Failure(Exit.no, "The agent has not been able to read the switch yet.");
  const plugged = portIdsOf([...view.bridges.values()].flatMap(vifsOn));
  return bound
    .filter(({ id, host, vifType }) => host === settings.host && VIF_TYPES.includes(vifType) && !plugged.has(id))
    .map(({ id, name, networkId, deviceOwner, deviceId, mac, fixedIps, status, vifType }) => ({
      ...{ id, name: name || null, networkId, deviceOwner, deviceId: deviceId || null },
      ...{ mac, addresses: fixedIps.map(({ ip }) => ip), status, vifType },
    }))
    .sort((a, b) => a.id.localeCompare(b.id));
}

// A server older than Yoga cannot make the object versions that holdfast reports. It raises an error in the middle of
// each push, which can cost other agents theirs. So it is asked before the first report.
import { MessagingError, RemoteError } from "../messaging/errors.js";
import { orFailure } from "../util/errors.js";
import { bulkPull } from "./api.js";
import { NO_OBJECT } from "./decode/primitive.js";
import { type Call } from "./rpc.js";

/** Workers that are busy must not keep the agent from its heartbeats. */
const TIMEOUT_MS = 5000;

export class ServerTooOld extends MessagingError {}

/** No call gives the server's release, and a new cloud has no object to show a version. But Yoga added this type. */
export async function refuseOldServer(call: Call): Promise<void> {
  const question = {
    resource_type: "LocalIPAssociation",
    version: null,
    filter_kwargs: { fixed_port_id: [NO_OBJECT] },
  };
  const reply = await orFailure(call({ ...bulkPull, slow: false }, question, { timeoutMs: TIMEOUT_MS }));
  if (reply instanceof RemoteError && reply.remoteClass.startsWith("InvalidResourceTypeClass"))
    throw new ServerTooOld("neutron-server is older than Yoga (20), the oldest release that holdfast works with");
}

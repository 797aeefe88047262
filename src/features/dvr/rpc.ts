import * as z from "zod";
import type { Mac } from "../../model/values.js";
import { mac } from "../../neutron/decode/check.js";
import { PLUGIN_TOPIC, type ReadMethod, type RpcMethod } from "../../neutron/rpc.js";

const dvrMacs = z.array(
  z.object({ host: z.string(), mac_address: mac }).transform((each) => ({ host: each.host, mac: each.mac_address })),
);

/** The arguments of the server's `dvr_mac_address_update`. */
export const dvrMacUpdate = z.object({ dvr_macs: dvrMacs });

export const getDvrMacList: ReadMethod<Record<string, never>, { host: string; mac: Mac }[]> = {
  topic: PLUGIN_TOPIC,
  name: "get_dvr_mac_address_list",
  version: "1.0",
  readOnly: true,
  reply: dvrMacs,
};

/** For a host that has no MAC, the server allocates one and announces it to every agent. */
export const allocateDvrMac: RpcMethod<{ host: string }, Mac> = {
  topic: PLUGIN_TOPIC,
  name: "get_dvr_mac_address_by_host",
  version: "1.0",
  reply: z.object({ mac_address: mac }).transform((reply) => reply.mac_address),
};

// The calls of distributed routing.
import * as z from "zod";
import type { DvrMac } from "../model/notices.js";
import type { Mac } from "../model/values.js";
import { mac } from "./decode/check.js";
import { dvrMacs } from "./decode/notices.js";
import { PLUGIN_TOPIC, type RpcMethod } from "./rpc.js";

export const getDvrMacList: RpcMethod<Record<string, never>, DvrMac[]> = {
  topic: PLUGIN_TOPIC,
  name: "get_dvr_mac_address_list",
  version: "1.0",
  reply: dvrMacs,
};

/** Not a mere question: for a host that has no MAC, the server allocates one and announces it to every agent. */
export const allocateDvrMac: RpcMethod<{ host: string }, Mac> = {
  topic: PLUGIN_TOPIC,
  name: "get_dvr_mac_address_by_host",
  version: "1.0",
  reply: z.object({ mac_address: mac }).transform((reply) => reply.mac_address),
};

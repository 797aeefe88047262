import * as z from "zod";
import type { TunnelType } from "../../model/objects.js";
import type { Ip } from "../../model/values.js";
import type { NeutronApi } from "../../neutron/api.js";
import { ip } from "../../neutron/decode/check.js";
import { PLUGIN_TOPIC, type RpcMethod, NOTIFIER } from "../../neutron/rpc.js";

export const L2POPULATION_TOPIC = `${NOTIFIER}-l2population-update`;

interface Tunnel {
  readonly ip_address: Ip;
  readonly host?: string | null;
}

const tunnelSync: RpcMethod<{ tunnel_ip: Ip; tunnel_type: TunnelType; host: string }, { tunnels: Tunnel[] }> = {
  topic: PLUGIN_TOPIC,
  name: "tunnel_sync",
  version: "1.4",
  reply: z.object({ tunnels: z.array(z.object({ ip_address: ip, host: z.string().nullish() })) }),
};

/** Registers this host's endpoint, and returns the other hosts'. */
export async function syncTunnels(api: NeutronApi, host: string, type: TunnelType, localIp: Ip): Promise<Tunnel[]> {
  const { tunnels } = await api.call(tunnelSync, { tunnel_ip: localIp, tunnel_type: type, host });
  return tunnels.filter((tunnel) => tunnel.ip_address !== localIp);
}

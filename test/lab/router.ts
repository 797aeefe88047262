/** A distributed router without the L3 agent, which takes minutes to build one. The server is told what that agent tells it. */
import * as z from "zod";
import type { Call, RpcMethod } from "../../src/neutron/rpc.js";
import { withServer } from "../../src/neutron/probe.js";
import { reportState } from "../../src/neutron/report.js";
import { recordingLog, settingsWith } from "../unit/support/settings.js";
import type { Port, Resource, Subnet } from "./api.js";
import type { Cloud } from "./cloud.js";
import { deviceOf, plugClause } from "./guest.js";
import type { Host } from "./host.js";
import { Namespace } from "./namespace.js";

export const ROUTER_PORTS = "device_owner=network:router_interface_distributed";

const syncRouters: RpcMethod<{ host: string; router_ids: string[] }, unknown[]> = {
  topic: "q-l3-plugin",
  name: "sync_routers",
  version: "1.0",
  reply: z.array(z.unknown()).min(1),
};

/** Registers an L3 agent on the host, and makes calls in its name. */
export function asL3Agent<T>(cloud: Cloud, host: string, work: (call: Call) => Promise<T>): Promise<T> {
  const settings = settingsWith(`[DEFAULT]\ntransport_url = ${cloud.broker.transportUrl}\n`);
  const configurations = { agent_mode: "dvr_no_external" };
  const agent = { agent_type: "L3 agent", binary: "neutron-l3-agent", host, topic: "l3_agent", configurations };
  return withServer(settings, recordingLog(), async ({ call }) => {
    await call(reportState, {
      agent_state: { agent_state: agent },
      time: new Date().toISOString().replace("Z", "000"),
    });
    return work(call);
  });
}

/** Binds the router's ports to a host, which must have a guest on one of its subnets. */
export async function bindRouter(cloud: Cloud, router: { id: string }, host: string): Promise<void> {
  await asL3Agent(cloud, host, (call) => call(syncRouters, { host, router_ids: [router.id] }));
}

export async function addInterface(cloud: Cloud, router: Resource, subnet: Subnet): Promise<Port> {
  const added = await cloud.request("PUT", `routers/${router.id}/add_router_interface`, { subnet_id: subnet.id });
  return cloud.show<Port>("ports", { id: added.port_id as string });
}

export async function dvrMacOf({ cloud, name }: Pick<Host, "cloud" | "name">): Promise<string> {
  const mac = await cloud.database.sql(`select mac_address from dvr_host_macs where host = '${name}'`);
  return mac.toLowerCase().replaceAll("-", ":");
}

/** One host's copy of an IPv4 router. */
export class RouterCopy extends Namespace {
  /** It knows its neighbours beforehand, as the L3 agent's routers do. */
  static async plug(host: Host, ports: readonly Port[], neighbours: readonly Port[]): Promise<RouterCopy> {
    const copy = new RouterCopy(`${host.name}-router`);
    await copy.make();
    await copy.sh("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/default/disable_ipv6");
    for (const [i, port] of ports.entries()) {
      const addressOf = ({ fixed_ips }: Port): string => fixed_ips[0]!.ip_address;
      const known = neighbours
        .filter(({ network_id }) => network_id === port.network_id)
        .map((other) => `ip neighbour replace ${addressOf(other)} lladdr ${other.mac_address} dev eth${i}`);
      await host.attach(deviceOf(port), copy, `eth${i}`, 1500);
      await copy.sh(`
        ip link set eth${i} address ${port.mac_address} up
        ip address add ${addressOf(port)}/16 dev eth${i}
        ethtool -K eth${i} tx off
        ${known.join("\n")}`);
    }
    await host.vsctl("", ...ports.flatMap((port) => plugClause(port, { datapath: host.datapath })));
    return copy;
  }
}

import type { Host } from "./host.js";
import { mergeIni, writeIni } from "./ini.js";
import { LOGS } from "./place.js";
import type { Service } from "./service.js";

/** A router's namespace has the same name on every host, so each agent gets a /run/netns of its own. */
const APART = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run/netns && exec "$@"', "sh"];
const NO_IPV6 = "/proc/sys/net/ipv6/conf/default/disable_ipv6";

/** Starts Neutron's own L3 agent on a host, and returns once the server knows it. */
export async function startL3Agent(host: Host, mode: "legacy" | "dvr" | "dvr_snat"): Promise<Service> {
  const file = `${LOGS}/${host.name}-l3.ini`;
  const DEFAULT = {
    agent_mode: mode,
    interface_driver: "openvswitch",
    enable_metadata_proxy: false,
    // The userspace datapath cannot find an internal port again after a restart, once it is in a router's namespace.
    ovs_use_veth: true,
  };
  writeIni(file, mergeIni(host.config, { DEFAULT }));
  // The agent reads this once, as it starts, and makes routers without IPv6 if it is set.
  await host.sh(`echo 0 >${NO_IPV6}`);
  const agent = host.service("l3", [...APART, "neutron-l3-agent", "--config-file", file]).start();
  const known = async () => (await host.cloud.list("agents", `host=${host.name}&binary=neutron-l3-agent`)).length > 0;
  await agent.until("its first report", known, { everyMs: 500 });
  await host.sh(`echo 1 >${NO_IPV6}`);
  return agent;
}

import type { Settings } from "../config/settings.js";

/** The options that decide what the flows let through. A later release may add names, and must keep these values' forms. */
export function optionsOf(settings: Settings, extensions: readonly string[]): Record<string, string> {
  const { bridges, firewall, tunnels } = settings;
  const list = (items: Iterable<string | number>): string => [...items].sort().join();
  return {
    "[DEFAULT] host": settings.host,
    "[ovs] integration_bridge": bridges.integration,
    "[ovs] tunnel_bridge": bridges.tunnel,
    "[ovs] bridge_mappings": list(Array.from(bridges.mappings, (pair) => pair.join(":"))),
    "[ovs] datapath_type": bridges.datapathType,
    "[ovs] local_ip": tunnels?.localIp ?? "",
    "[agent] tunnel_types": list(tunnels?.types ?? []),
    "[agent] enable_distributed_routing": String(settings.distributedRouting),
    "[agent] extensions": list(extensions),
    "[securitygroup] firewall_driver": firewall.driver,
    "[securitygroup] enable_security_group": String(firewall.enabled),
    "[securitygroup] permitted_ethertypes": list(firewall.permittedEthertypes),
    "[holdfast] filter_multicast": String(settings.filterMulticast),
  };
}

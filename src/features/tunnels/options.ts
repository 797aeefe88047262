import { flag, number, option } from "../../config/options.js";
import type { TunnelSettings } from "../../config/settings.js";
import { integer, optional, port } from "../../config/types.js";
import type { Values } from "../../config/values.js";

export const OPTIONS = {
  "[agent] vxlan_udp_port": number(port, 4789, "The port of VXLAN tunnels"),
  "[agent] l2_population": flag(false, "Take tunnels and MAC addresses from the server"),
  "[agent] arp_responder": flag(false, "Answer ARP locally. Needs l2_population"),
  "[agent] dont_fragment": flag(true, "Set the DF bit on tunnel packets"),
  "[agent] tunnel_csum": flag(false, "Checksum tunnel packets"),
  "[agent] dscp": option(optional(integer(0, 63)), "", "The DSCP of tunnel packets"),
  "[agent] dscp_inherit": flag(false, "Copy it from the inner packet instead"),
};

declare module "../../config/options.js" {
  interface OptionTables {
    tunnels: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface TunnelSettings {
    readonly l2population: boolean;
    /** In effect: it needs l2population, and distributed routing turns it on. */
    readonly arpResponder: boolean;
    readonly vxlanUdpPort: number;
    readonly dontFragment: boolean;
    readonly checksum: boolean;
    readonly dscp?: number | "inherit";
  }
}

export function resolveTunnels(values: Values): TunnelSettings | undefined {
  const types = [...new Set(values.get("[agent] tunnel_types"))];
  if (types.length === 0) return undefined;
  const localIp = values.get("[ovs] local_ip");
  const l2population = values.get("[agent] l2_population");
  const distributed = values.get("[agent] enable_distributed_routing");
  const dscp = values.get("[agent] dscp");

  if (distributed && !l2population && values.good("[agent] l2_population")) {
    values.refuse(
      "[agent] enable_distributed_routing",
      "distributed routing over tunnels needs l2population",
      "Set [agent] l2_population = true, and load that mechanism driver on the server",
    );
  }
  if (localIp === undefined) {
    const blamed = values.isSet("[ovs] local_ip") ? "[ovs] local_ip" : "[agent] tunnel_types";
    if (values.good("[ovs] local_ip")) {
      values.refuse(
        blamed,
        "tunnels need an endpoint",
        "Set [ovs] local_ip to this host's address on the tunnel network",
      );
    }
    return undefined;
  }
  return {
    types,
    localIp,
    l2population,
    arpResponder: l2population && (distributed || values.get("[agent] arp_responder")),
    vxlanUdpPort: values.get("[agent] vxlan_udp_port"),
    dontFragment: values.get("[agent] dont_fragment"),
    checksum: values.get("[agent] tunnel_csum"),
    // To the Python agent, 0 is no DSCP. Saying otherwise would rewrite its tunnel ports at a take-over.
    dscp: values.get("[agent] dscp_inherit") ? "inherit" : dscp === 0 ? undefined : dscp,
  };
}

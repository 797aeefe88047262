/** Guests that are plugged for the iptables_hybrid driver: tap, qbr, qvb and qvo. */
import type { Port } from "./api.js";
import type { Host } from "./host.js";
import type { Ini } from "./ini.js";

export const HYBRID: Ini = { securitygroup: { firewall_driver: "iptables_hybrid" } };

/** Nova goes by the binding, which the server fills in from the agent's report. */
export function isHybrid(port: Port): boolean {
  return (port["binding:vif_details"] as { ovs_hybrid_plug?: boolean } | undefined)?.ovs_hybrid_plug === true;
}

/** What os-vif builds between the tap and the switch, unless it is there. */
export function linuxBridgeScript({ id }: Port): string {
  const end = id.slice(0, 11);
  return `
    if ! ip link show qbr${end} >/dev/null 2>&1; then
      ip link add qbr${end} type bridge forward_delay 0 ageing_time 0 mcast_snooping 0
      ip link add qvb${end} master qbr${end} type veth peer qvo${end}
      for device in qbr qvb qvo tap; do echo 1 >/proc/sys/net/ipv6/conf/\${device}${end}/disable_ipv6; done
      ethtool -K qvb${end} tx off >/dev/null # The userspace datapath fills in no checksums.
      ip link set tap${end} master qbr${end}
      for device in qbr qvb qvo; do ip link set \${device}${end} up promisc on; done
    fi`;
}

/** The Python agent leaves ip6tables alone on a host whose new devices have no IPv6, as the lab's have not. */
export async function enableIpv6(host: Host): Promise<void> {
  await host.sh("echo 0 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
}

/** By qvb device, the conntrack zones in the raw table. */
export async function zonesOf(host: Host, program = "iptables"): Promise<Record<string, number>> {
  const rules = await host.besideSwitch(`${program}-save -t raw`);
  const found = rules.matchAll(/--physdev-in (qvb[0-9a-f]{8}-..) .*--zone (\d+)/g);
  return Object.fromEntries(Array.from(found, ([, device, zone]) => [device!, Number(zone)]));
}

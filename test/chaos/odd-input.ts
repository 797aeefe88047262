// Input that no ordinary client would send, but that the API stores.
import type { Fields } from "../lab/index.js";

export const ODD_PAIRS: readonly Fields[] = [
  { ip_address: "10.9.9.9", mac_address: "fa163e-000001" },
  { ip_address: "10.9.9.10", mac_address: "a163e000001" },
  { ip_address: "fd00::/0064" },
  { ip_address: "10.9.9.11", mac_address: "FA-16-3E-00-00-02" },
  { ip_address: "10.9.9.12", mac_address: "fa16.3e00.0003" },
  { ip_address: "10.9.9.13", mac_address: "fa:16:3e:0:0:4" },
  { ip_address: "10.9.9.14", mac_address: "fa163e:000005" },
  { ip_address: "10.9.9.15", mac_address: "01:00:5e:00:00:12" },
  { ip_address: "10.9.9.9/8" },
  { ip_address: "0.0.0.0/0" },
  { ip_address: "::/0" },
  { ip_address: "FD00:0:0:0::0001" },
  { ip_address: "::ffff:10.9.9.9" },
];

/** None of them admits UDP to the lab's closed port. */
export const ODD_RULES: readonly Fields[] = [
  { protocol: 6, port_range_min: 1, port_range_max: 65535 },
  { protocol: "TCP", port_range_min: "0080", port_range_max: 65534 },
  { protocol: "udp", port_range_min: 7003, port_range_max: 65535, remote_ip_prefix: "10.9.9.9/0" },
  { protocol: "udplite", port_range_min: 1, port_range_max: 2 },
  { protocol: "dccp", port_range_min: 1023, port_range_max: 1025 },
  { protocol: "sctp", port_range_min: 3, port_range_max: 65533 },
  { protocol: "icmp", port_range_min: 255, port_range_max: 255 },
  { protocol: "icmp", port_range_min: 0, port_range_max: 0 },
  { protocol: "255" },
  { protocol: "vrrp", remote_ip_prefix: "10.9.9.9" },
  { protocol: "ipip", remote_ip_prefix: "10.9.0.0/255.255.0.0" },
  { protocol: "0", ethertype: "IPv6" },
  { protocol: "icmp", ethertype: "IPv6", port_range_min: 128 },
  { protocol: "ipv6-frag", ethertype: "ipv6" },
  { protocol: "tcp", ethertype: "IPv6", remote_ip_prefix: "fd00::/0064" },
  { protocol: "tcp", ethertype: "IPv6", remote_ip_prefix: "::ffff:10.9.9.0/120" },
  { protocol: "58", ethertype: "IPv6", direction: "egress", description: '",actions=NORMAL\n' },
];

/** No two of them are neighbours, so they cannot be merged. */
export function scatteredAddresses(first: number, count: number): string[] {
  return Array.from({ length: count }, (_, i) => `172.16.${(first + i) >> 7}.${((first + i) % 128) * 2}/32`);
}

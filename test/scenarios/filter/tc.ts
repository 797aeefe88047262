/**
 * What Open vSwitch 3.1 and 3.5 hand to tc, from `netdev_tc_flow_put` in lib/netdev-offload-tc.c. That function refuses
 * a flow with any other field or action. The names are those of `dpctl/dump-flows`, which omits what is not matched.
 */
const FIELDS = [
  ...["recirc_id", "in_port", "packet_type", "tunnel", "eth", "eth_type", "vlan", "mpls", "arp", "ipv4", "ipv6"],
  ...["tcp", "tcp_flags", "udp", "sctp", "icmp", "icmpv6", "ct_state", "ct_zone", "ct_mark", "ct_label"],
];
const ACTIONS = ["push_vlan", "pop_vlan", "push_mpls", "pop_mpls", "set", "ct", "ct_clear", "recirc", "meter", "drop"];
/** The parts of those that it refuses all the same. */
const REFUSED_PARTS = [
  /\bct_state\([^)]*nat/,
  /\bipv6\([^)]*(label=|frag=(first|later))/,
  /\bvlan\([^)]*\//,
  /\bct\([^)]*helper=/,
  /\bset\((?!(tunnel|eth|ipv4|ipv6|tcp|udp|mpls)\()\w+/,
];

/** The names at the top level of `a(b,c),d`. The fields inside a VLAN's `encap` are at the top level too. */
function namesIn(list: string): string[] {
  let flat = list.replace(/encap\((.*)\)$/, "$1");
  while (flat.includes("(")) flat = flat.replace(/\([^()]*\)/g, "");
  return flat.split(",");
}

/** Why tc would refuse one line of `dpctl/dump-flows`. */
export function refusalsOf(flow: string): string[] {
  const [, match, actions] = /^(.*?), packets:.*actions:(.*)$/.exec(flow)!;
  // It overlooks a mark of 0. The kernel reports a field that ovs-vswitchd does not know, with an empty mask.
  const matched = match!.replace(/skb_mark\(0\),|,key32\([^/]*\/00 00\)/g, "");
  return [
    ...namesIn(matched).filter((name) => !FIELDS.includes(name)),
    ...namesIn(actions!).filter((name) => !ACTIONS.includes(name) && !/^\d+$/.test(name)),
    ...REFUSED_PARTS.flatMap((part) => part.exec(flow)?.[0] ?? []),
  ];
}

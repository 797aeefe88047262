// br-int hands a guest's request to br-meta, which gives it a provider address as its source and sends it to the proxy.
// Frames cross between the two in the Python agent's form, so either bridge can change hands before the other.
import type { PortConfig } from "../../model/host.js";
import { hostCidr, literal, parseIp, parseMac, type Ip, type Mac } from "../../model/values.js";
import { BACK_TO_SENDER, meter, output, set, tag, TURN_ARP_AROUND, UNTAG } from "../../ovs/openflow/actions.js";
import type { Action } from "../../ovs/openflow/actions.js";
import { addressMatch, EtherType, flowsFor, ipMatch, NO_VLAN_ID, Protocol } from "../../ovs/openflow/flow.js";
import type { Flow, Match } from "../../ovs/openflow/flow.js";
import { dropFor } from "../../pipeline/dropping.js";
import { Listener, meterIdOf } from "../../pipeline/packet-in.js";
import { Int, Phys, Reg } from "../../pipeline/tables.js";

export const GATEWAY_MAC = literal(parseMac, "fa:16:ee:00:00:01");
const SERVICE = { ip: literal(parseIp, "169.254.169.254"), mac: literal(parseMac, "fa:16:ee:ff:ff:ff") };
const HTTP = 80;
const TO_SERVICE = addressMatch("dst", hostCidr(SERVICE.ip));
const REQUEST: Match = { ...TO_SERVICE, nw_proto: Protocol.tcp, tp_dst: HTTP };
const ANSWER: Match = { ...addressMatch("src", hostCidr(SERVICE.ip)), nw_proto: Protocol.tcp, tp_src: HTTP };
const RST_ACK = 0x14;
/** "hfmd". br-int also floods frames to br-meta, with any source. Only a request whose sender it has checked has this. */
const CHECKED = 0x68666d64;
/** On br-int: ahead of the port's own flows, and of its local IPs'. */
const DIVERT = 120;
/** On br-meta: below the Python agent's flows, which take over one by one after a hand-back. */
const TRANSLATE = 100;

/** The way from br-int to the proxy. */
export interface Path {
  readonly integration: string;
  readonly bridge: string;
  /** The ofports of the two ends of the patch, and of tap-meta. */
  readonly inner: number;
  readonly outer: number;
  readonly tap: number;
  readonly gateway: Ip;
  readonly listenPort: number;
  /** False while br-int has the Python agent's flows, which mark no request. */
  readonly marked: boolean;
}

export interface Neighbour {
  readonly ip: Ip;
  readonly mac: Mac;
}

/** One IPv4 address of a port, and what the proxy sees in its place. */
export interface Translation {
  readonly fixedIp: Ip;
  readonly provider: Neighbour;
}

function answerArp(in_port: number, { ip, mac }: Neighbour): [Match, Action[]] {
  return [
    { in_port, dl_type: EtherType.arp, arp_op: 1, arp_tpa: hostCidr(ip) },
    [TURN_ARP_AROUND, set("arp_op", 2), set("eth_src", mac), set("arp_sha", mac), set("arp_spa", ip), BACK_TO_SENDER],
  ];
}

export function compileProxyPort({ bridge, tap }: Path, resting: readonly Ip[]): Flow[] {
  const refusal = { ...ipMatch(4), nw_proto: Protocol.tcp, tcp_flags: { value: RST_ACK, mask: RST_ACK } };
  const wait = flowsFor(bridge, "have a guest try again while no proxy listens");
  // The next run learns from these flows which addresses it must not give out yet.
  const rest = flowsFor(bridge, "drop answers for a port that has left");
  return [
    flowsFor(bridge, "the host sends guests nothing but metadata")(Phys.entry, TRANSLATE - 1, { in_port: tap }, []),
    wait(Phys.entry, TRANSLATE + 1, { in_port: tap, ...refusal }, []),
    ...resting.map((ip) => rest(Phys.entry, TRANSLATE, { in_port: tap, ...addressMatch("dst", hostCidr(ip)) }, [])),
  ];
}

function compileTranslation(path: Path, port: PortConfig, vlan: number, { fixedIp, provider }: Translation): Flow[] {
  const { integration, bridge, inner, outer, tap, gateway, listenPort } = path;
  const request = { ...REQUEST, dl_src: port.mac, nw_src: hostCidr(fixedIp) };
  const answer = { ...addressMatch("dst", hostCidr(provider.ip)), nw_proto: Protocol.tcp, tp_src: listenPort };
  const divert = flowsFor(integration, "send the port's requests for metadata to the proxy");
  const translate = flowsFor(bridge, "translate between the port and its provider address");
  return [
    divert(Int.classify, DIVERT + 1, { in_port: port.ofport, vlan_tci: NO_VLAN_ID, ...request }, [
      meter(meterIdOf(Listener.metadata, port.ofport)),
      ...[set("pkt_mark", CHECKED), tag(vlan), output(inner)],
    ]),
    translate(
      Phys.entry,
      TRANSLATE,
      { in_port: outer, dl_vlan: vlan, pkt_mark: path.marked ? CHECKED : undefined, ...request },
      [
        ...[UNTAG, set("pkt_mark", 0), set("eth_src", provider.mac), set("ip_src", provider.ip)],
        ...[set("eth_dst", GATEWAY_MAC), set("ip_dst", gateway), set("tcp_dst", listenPort), output(tap)],
      ],
    ),
    translate(Phys.entry, TRANSLATE, { in_port: tap, ...answer }, [
      ...[set("eth_dst", port.mac), set("ip_dst", fixedIp), set("ip_src", SERVICE.ip), set("tcp_src", HTTP)],
      ...[tag(vlan), output(outer)],
    ]),
    translate(Phys.entry, TRANSLATE, ...answerArp(tap, provider)),
  ];
}

/** A guest sends its request to the service's own MAC, or to a DHCP port's if its route says so. */
export function compileGuest(
  path: Path,
  port: PortConfig,
  vlan: number,
  translations: readonly Translation[],
  dhcpPorts: readonly Neighbour[],
): Flow[] {
  const { integration, inner } = path;
  const own = { in_port: port.ofport, vlan_tci: NO_VLAN_ID };
  const refuse = flowsFor(integration, "only HTTP from the port's own MAC and address reaches the metadata service");
  const deliver = flowsFor(integration, "send the port the metadata proxy's answers");
  const arp = flowsFor(integration, "answer ARP for the next hop to the metadata service");
  return [
    ...translations.flatMap((translation) => compileTranslation(path, port, vlan, translation)),
    refuse(Int.classify, DIVERT, { ...own, ...TO_SERVICE }, [set(Reg.port, port.ofport), ...dropFor("forbidden")]),
    deliver(Int.classify, DIVERT, { in_port: inner, dl_vlan: vlan, dl_dst: port.mac, ...ANSWER }, [
      UNTAG,
      output(port.ofport),
    ]),
    ...[SERVICE, ...dhcpPorts].map((hop) => {
      const [match, actions] = answerArp(port.ofport, hop);
      return arp(Int.classify, DIVERT, { ...own, ...match }, actions);
    }),
  ];
}

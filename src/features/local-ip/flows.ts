// A guest's packet to a local IP is readdressed to the associated port, and the answers are readdressed back.
import { hasDevice, type LocalNetwork } from "../../model/host.js";
import { hostCidr } from "../../model/values.js";
import { BACK_TO_SENDER, CT_CLEAR, resubmit, set, setFlag, TURN_ARP_AROUND } from "../../ovs/openflow/actions.js";
import { commitNat, learnReply, readPorts, renewReply, trackNat, type Action } from "../../ovs/openflow/actions.js";
import { addressMatch, EtherType, flagMatch, flowsFor, Protocol } from "../../ovs/openflow/flow.js";
import type { Flow, Match } from "../../ovs/openflow/flow.js";
import { flowSet, networkOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Flag, Int, OVERRIDE, Reg } from "../../pipeline/tables.js";
import type { Translation } from "./associations.js";

const ARP: Match = { dl_type: EtherType.arp };
const [ARP_REQUEST, ARP_REPLY] = [1, 2];
export const PROTOCOLS = ["icmp", "tcp", "udp"] as const;
/** Of one network, so that its guests cannot fill the switch with learned flows. */
const MOST_CONVERSATIONS = 10_000;
const UNTRANSLATED = flagMatch(Flag.localIpTranslated, false);
const TRANSLATE = "send the local IP's packets to its port";
const ANSWER = "make an answer come from the local IP";

function compileClients(bridge: string, localVlan: number, ofports: readonly number[]): Flow[] {
  const flow = flowsFor(bridge, "look for a local IP");
  const look = [setFlag(Flag.localIpTried), set(Reg.localVlan, localVlan), resubmit(Int.localIp)];
  return ofports.map((in_port) =>
    flow(Int.classify, 110, { in_port, ...flagMatch(Flag.localIpTried, false) }, [...look, resubmit(Int.classify)]),
  );
}

/** The answer is made in `forward`, so that only a request that has passed the source check gets one. */
function compileArp(bridge: string, lan: Match, { address, fixedIp, mac }: Translation): Flow[] {
  const answer = flowsFor(bridge, "answer ARP for the local IP");
  const claim = flowsFor(bridge, "only the associated port hears the local IP's true owner");
  const request = { ...lan, ...ARP, arp_op: ARP_REQUEST, arp_tpa: hostCidr(address) };
  const fromOwner = { ...lan, ...ARP, arp_spa: hostCidr(address) };
  const reply = [set("arp_op", ARP_REPLY), set("eth_src", mac), set("arp_sha", mac), set("arp_spa", address)];
  return [
    answer(Int.localIp, 10, request, [setFlag(Flag.toLocalIp)]),
    answer(Int.forward, 160, { ...request, ...flagMatch(Flag.toLocalIp) }, [TURN_ARP_AROUND, ...reply, BACK_TO_SENDER]),
    claim(Int.fromUplink, 20, fromOwner, []),
    claim(Int.fromUplink, 21, { ...fromOwner, arp_tpa: hostCidr(fixedIp) }, [resubmit(Int.forward)]),
  ];
}

/** For each protocol: the packets to the local IP, and the action that learns their answers. */
export function learnConversations({
  localVlan,
  address,
  fixedIp,
}: Translation): { protocol: (typeof PROTOCOLS)[number]; request: Match; learn: Action }[] {
  const quota = { account: localVlan, limit: MOST_CONVERSATIONS };
  return PROTOCOLS.map((protocol) => ({
    protocol,
    request: { [Reg.localVlan]: localVlan, ...addressMatch("dst", hostCidr(address)), nw_proto: Protocol[protocol] },
    learn: learnReply(Int.localIpReplies, quota, Reg.localVlan, protocol, fixedIp),
  }));
}

/** Both ports' filters see the port's own address, as under the Python agent. */
function compileStaticNat(bridge: string, translation: Translation): Flow[] {
  const { fixedIp, mac, ofport } = translation;
  return learnConversations(translation).flatMap(({ protocol, request, learn }) => {
    const renew = renewReply(Int.localIpReplies, protocol, fixedIp);
    const answer = {
      ...UNTRANSLATED,
      in_port: ofport,
      ...addressMatch("src", hostCidr(fixedIp)),
      nw_proto: Protocol[protocol],
    };
    return [
      flowsFor(bridge, TRANSLATE)(Int.localIp, 10, request, [
        renew,
        learn,
        set("eth_dst", mac),
        set("ip_dst", fixedIp),
      ]),
      // Conntrack must record the packet as the filters have seen it.
      flowsFor(bridge, ANSWER)(Int.deliver, 50, answer, [
        ...[resubmit(Int.commit), CT_CLEAR, ...readPorts(protocol), resubmit(Int.localIpReplies)],
        ...[setFlag(Flag.localIpTranslated), resubmit(Int.deliver)],
      ]),
    ];
  });
}

/** Under iptables_hybrid each port's filter has a zone of its own, which records the packet as that port sees it. */
function compileTrackedNat(bridge: string, { localVlan, address, fixedIp, mac, ofport }: Translation): Flow[] {
  const translate = flowsFor(bridge, TRANSLATE);
  const request = { [Reg.localVlan]: localVlan, ...addressMatch("dst", hostCidr(address)) };
  const answer = { ...UNTRANSLATED, in_port: ofport, ...addressMatch("src", hostCidr(fixedIp)) };
  const goOn = [CT_CLEAR, setFlag(Flag.localIpTranslated), resubmit(Int.forward)];
  return [
    translate(Int.localIp, 10, request, [setFlag(Flag.toLocalIp)]),
    translate(
      Int.forward,
      160,
      { ...request, metadata: { value: Flag.toLocalIp, mask: Flag.toLocalIp | Flag.localIpTranslated } },
      [resubmit(Int.commit), set("eth_dst", mac), commitNat(Reg.localVlan, fixedIp, Int.translated)],
    ),
    flowsFor(bridge, ANSWER)(Int.forward, 150, answer, [resubmit(Int.commit), trackNat(Reg.localVlan, Int.translated)]),
    translate(Int.translated, OVERRIDE, { ct_state: ["+trk"] }, goOn),
  ];
}

function compileTranslation(bridge: string, staticNat: boolean, translation: Translation): Flow[] {
  const pass = flowsFor(bridge, "this port reaches the local IP's true owner");
  const address = hostCidr(translation.address);
  const targets = [addressMatch("dst", address), { ...ARP, arp_tpa: address }];
  return [
    ...translation.exempt.flatMap((in_port) =>
      targets.map((to) => pass(Int.localIp, 20, { in_port, ...to }, [setFlag(Flag.localIpTried)])),
    ),
    ...compileArp(bridge, { [Reg.localVlan]: translation.localVlan }, translation),
    ...(staticNat ? compileStaticNat : compileTrackedNat)(bridge, translation),
  ];
}

/** As under the Python agent, only guests see local IPs. */
export function localIpFlowSets(
  bridge: string,
  network: LocalNetwork,
  translations: readonly Translation[],
  staticNat: boolean,
): FlowSet[] {
  if (translations.length === 0) return [];
  const { localVlan, ports } = network;
  const guests = ports.filter((port) => hasDevice(port) && port.deviceOwner.startsWith("compute:"));
  const ofports = guests.map(({ ofport }) => ofport);
  return [
    flowSet(networkOwner(network, "/local-ips"), compileClients, bridge, localVlan, ofports),
    ...translations.map((translation) => {
      const owner = networkOwner(network, `/local-ip/${translation.localIpId}`);
      return flowSet(owner, compileTranslation, bridge, staticNat, translation);
    }),
  ];
}

// The Python agent's learned flows for static NAT. The swap sweeps them, and a conversation is learned again only when
// its client speaks. So they are carried over, or an answer would leave with the port's own address.
import type { FoundSwitch } from "../../dataplane/adoption.js";
import { hostCidr, parseIp, parseMac, parseNumber, type Ip, type Mac } from "../../model/values.js";
import { set } from "../../ovs/openflow/actions.js";
import type { DumpedFlow } from "../../ovs/openflow/dump.js";
import { addressMatch, flowsFor, Protocol, type Flow, type Match } from "../../ovs/openflow/flow.js";
import { Int } from "../../pipeline/tables.js";
import type { Translation } from "./associations.js";

/** Without and with its openvswitch firewall. */
const TABLES = [31, 94];
const PRIORITY = 20;
const LOADS_SOURCE = /set_field:([\d.]+)->ip_src|load:(0x[0-9a-f]+)->NXM_OF_IP_SRC/;

export interface Conversation {
  /** Of the associated port. The flow's own local VLAN has only four bits. */
  readonly mac: Mac;
  readonly address: Ip;
  /** An answer, as the associated port sends it. */
  readonly match: Match;
}

function loadedSource(actions: string): Ip | undefined {
  const [, dotted, hex] = LOADS_SOURCE.exec(actions) ?? [];
  if (hex === undefined) return parseIp(dotted ?? "");
  return parseIp([24, 16, 8, 0].map((shift) => (Number(hex) >>> shift) & 0xff).join("."));
}

function conversationOf({ priority, match, actions }: DumpedFlow): Conversation | undefined {
  const text = (field: string): string => match.get(field) ?? "";
  const protocol = (["icmp", "tcp", "udp"] as const).find((name) => match.has(name));
  const [mac, address] = [parseMac(text("dl_src")), loadedSource(actions)];
  const [from, to] = [parseIp(text("nw_src")), parseIp(text("nw_dst"))];
  if (priority !== PRIORITY || !protocol || !mac || !address || !from || !to) return undefined;
  const ports = { tp_src: parseNumber(text("tp_src"), 0xffff), tp_dst: parseNumber(text("tp_dst"), 0xffff) };
  const ends = { ...addressMatch("src", hostCidr(from)), ...addressMatch("dst", hostCidr(to)) };
  return { mac, address, match: { ...ends, nw_proto: Protocol[protocol], ...ports } };
}

export async function readConversations(table: FoundSwitch["table"]): Promise<Conversation[]> {
  const flows = await Promise.all(TABLES.map((id) => table(id)));
  return flows.flat().flatMap((flow) => conversationOf(flow) ?? []);
}

export function compileAdopted(bridge: string, translations: Translation[], conversation: Conversation): Flow[] {
  const flow = flowsFor(bridge, "a conversation with the local IP that began under the Python agent");
  return translations
    .filter(({ mac, address }) => mac === conversation.mac && address === conversation.address)
    .map(({ ofport, address }) =>
      flow(Int.localIpReplies, 5, { in_port: ofport, ...conversation.match }, [set("ip_src", address)]),
    );
}

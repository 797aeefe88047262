// The Python agent's learned flows for static NAT. The swap sweeps them, and a conversation is learned again only when
// its client speaks. So they are carried over, or an answer would leave with the port's own address.
import type { FoundSwitch } from "../../dataplane/adoption.js";
import { hostCidr, parseIp, parseMac, parseNumber, type Ip, type Mac } from "../../model/values.js";
import { learnedReply, resubmit, setFlag } from "../../ovs/openflow/actions.js";
import type { DumpedFlow } from "../../ovs/openflow/dump.js";
import { addressMatch, flagMatch, flowsFor, Protocol, type Flow, type Match } from "../../ovs/openflow/flow.js";
import type { Inheritance } from "../../pipeline/contribution.js";
import { Flag, Int, OVERRIDE, Reg } from "../../pipeline/tables.js";
import type { Translation } from "./associations.js";
import { learnConversations, PROTOCOLS } from "./flows.js";

/** Where the Python agent translates. */
const ITS_TABLE = { id: 31, name: "python-local-ip" };
/** Where it learns, without and with its openvswitch firewall. */
const TABLES = [ITS_TABLE.id, 94];
const PRIORITY = 20;
const LOADS_SOURCE = /set_field:([\d.]+)->ip_src|load:(0x[0-9a-f]+)->NXM_OF_IP_SRC/;

interface Conversation {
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
  const protocol = PROTOCOLS.find((name) => match.has(name));
  const [mac, address] = [parseMac(text("dl_src")), loadedSource(actions)];
  const [from, to] = [parseIp(text("nw_src")), parseIp(text("nw_dst"))];
  if (priority !== PRIORITY || !protocol || !mac || !address || !from || !to) return undefined;
  const ports = { tp_src: parseNumber(text("tp_src"), 0xffff), tp_dst: parseNumber(text("tp_dst"), 0xffff) };
  const ends = { ...addressMatch("src", hostCidr(from)), ...addressMatch("dst", hostCidr(to)) };
  return { mac, address, match: { ...ends, nw_proto: Protocol[protocol], ...ports } };
}

async function readConversations(table: FoundSwitch["table"], translations: readonly Translation[]): Promise<string[]> {
  const flows = await Promise.all(TABLES.map((id) => table(id)));
  return flows.flat().flatMap((flow) => {
    const found = conversationOf(flow);
    const own = translations.find(({ mac, address }) => mac === found?.mac && address === found.address);
    if (!found || !own) return [];
    return learnedReply(
      Int.localIpReplies,
      own.localVlan,
      { [Reg.localVlan]: own.localVlan, ...found.match },
      own.address,
    );
  });
}

/** Without these, the answer to a question that came between the reading and the swap would be lost. */
function compileLearners(bridge: string, translation: Translation): Flow[] {
  const flow = flowsFor(bridge, "learn a conversation that the Python agent's flows translate");
  const goOn = [setFlag(Flag.localIpTried), resubmit(ITS_TABLE)];
  return learnConversations(translation).map(({ request, learn }) =>
    flow(ITS_TABLE, OVERRIDE, { ...request, ...flagMatch(Flag.localIpTried, false) }, [learn, ...goOn]),
  );
}

export function inheritanceOf(
  bridge: string,
  table: FoundSwitch["table"],
  translations: readonly Translation[],
): Inheritance {
  const learners = translations.flatMap((translation) => compileLearners(bridge, translation));
  return { learners, read: () => readConversations(table, translations) };
}

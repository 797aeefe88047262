/**
 * The differences of docs/compatibility.md and docs/distributed-routing.md. None excuses a packet: each says exactly
 * where it must end up, mostly by asking the Python agent's switch about a packet that it treats as holdfast should
 * treat this one.
 */
import { isGroupMac, type Mac } from "../../src/model/values.js";
import { contains, edgesOf, familyOf } from "./addresses.js";
import { type Case, FORGED_MAC, pairsOf, UNKNOWN_MAC } from "./cases.js";
import { isFiltered, isStateful, isStateless, type Mode, PERMITTED_ETHERTYPE } from "./modes.js";
import type { Outputs } from "./outputs.js";
import { ARP, ICMPV6, RARP } from "./packet.js";
import type { DvrMacs } from "./routed-cases.js";
import { isLocal, nameOf, routerOf, type Station, type World } from "./world.js";

export type Ask = (sent: Case) => Promise<Outputs>;

interface Setting {
  world: World;
  mode: Mode;
  dvrMacs?: DvrMacs;
}

/** Undefined where it does not apply. `ask` applies the differences further down the list. */
type Difference = (sent: Case, ask: Ask, setting: Setting) => Promise<Outputs> | Outputs | undefined;

const [ROUTER_SOLICITATION, NEIGHBOUR_ADVERTISEMENT] = [133, 136];
const [LISTENER_QUERY, LISTENER_REPORTS] = [130, [131, 132, 143]];

function isIcmpv6({ packet }: Case, type: number): boolean {
  return packet.ip?.protocol === ICMPV6 && packet.ip.ports[0] === type;
}

function isOpen(mode: Mode, station: Station): boolean {
  if (station.kind === "router") return false;
  if (station.kind !== "guest" || mode === "disabled") return true;
  return mode === "noop" && station.pairs.some(({ mac }) => mac !== station.mac);
}

/** Another port that has this one's MAC in an address pair. */
function rivalOf(owner: Station, { stations }: World): Station | undefined {
  return stations.find((other) => other !== owner && other.pairs.some(({ mac }) => mac === owner.mac));
}

/** Addressed to the receiver's other MAC, if another port claims its own. */
function uncontested(sent: Case, world: World): Case {
  const { to, packet } = sent;
  if (packet.dstMac !== to?.mac || !rivalOf(to, world)) return sent;
  return { ...sent, packet: { ...packet, dstMac: to.pairs[0]!.mac } };
}

export const DIFFERENCES: Record<string, Difference> = {
  "Unknown ofports": ({ stray }) => (stray ? [] : undefined),

  "Tagged frames": ({ packet }) => (packet.vlan ? [] : undefined),

  "The conntrack mark": (sent, ask) => (sent.marked ? ask({ ...sent, marked: false }) : undefined),

  "Stateless groups": (sent, ask, { mode }) => {
    const ends = [sent.from, sent.to];
    if (!ends.some((end) => isStateless(mode, end)) || ends.some((end) => isStateful(mode, end))) return undefined;
    return ask({ ...sent, state: "new", opening: undefined });
  },

  "Replies and related packets": (sent, ask) =>
    sent.opening && ask(sent.opening).then((opened) => (opened.length > 0 ? ask(sent) : [])),

  "Router solicitations": (sent, ask, { world, mode }) => {
    const { from, to } = sent;
    if (!isIcmpv6(sent, ROUTER_SOLICITATION)) return undefined;
    if (!isFiltered(mode, from) || !isFiltered(mode, to)) return undefined;
    const unfiltered = world.stations.find(({ network, kind }) => network === from.network && kind === "trusted")!;
    return ask(sent).then(async (outputs) => {
      const admitted = outputs.length > 0 && (await ask({ ...sent, from: unfiltered })).length > 0;
      return admitted ? outputs : [];
    });
  },

  RARP: (sent, ask, { mode }) => {
    const { from, packet } = sent;
    if (packet.ethertype !== RARP || !isFiltered(mode, from)) return undefined;
    const pair = pairsOf(from).find(({ mac, cidr }) => mac === packet.srcMac && familyOf(cidr) === 4);
    return pair && ask({ ...sent, packet: { ...packet, ethertype: ARP, claim: edgesOf(pair.cidr).inside[0] } });
  },

  "Neighbour advertisements": (sent, _, { mode }) => {
    const { from, packet } = sent;
    if (!isIcmpv6(sent, NEIGHBOUR_ADVERTISEMENT) || !isFiltered(mode, from) || packet.srcMac === from.mac)
      return undefined;
    const target = packet.ip!.target!;
    return from.pairs.some(({ mac, cidr }) => mac === packet.srcMac && contains(cidr, target)) ? undefined : [];
  },

  "MLD reports and packets from ::": (sent, ask, { mode }) => {
    const { from, packet } = sent;
    if (!packet.ip || !isFiltered(mode, from) || isIcmpv6(sent, NEIGHBOUR_ADVERTISEMENT)) return undefined;
    // None of these packets goes to ff02::/16, as one from :: must.
    if (packet.ip.src === "::") return [];
    const isReport = LISTENER_REPORTS.some((type) => isIcmpv6(sent, type)) && isGroupMac(packet.dstMac as Mac);
    const query = { ...packet.ip, ports: [LISTENER_QUERY, 0] as const };
    return isReport ? ask({ ...sent, packet: { ...packet, ip: query } }) : undefined;
  },

  "Permitted ethertypes": ({ from, to, packet }, _, { mode }) => {
    const inward = packet.ethertype === PERMITTED_ETHERTYPE && isFiltered(mode, to) && !isFiltered(mode, from);
    return inward ? [nameOf(to!)] : undefined;
  },

  "A MAC that two ports claim": (sent, ask, { world }) => {
    const { from } = sent;
    const rival = sent.packet.asks && rivalOf(from, world);
    if (rival) {
      // The ARP responder's answer is addressed to it.
      const toOwner = (output: string) =>
        output.endsWith(`dst=${from.mac}`) ? output.replace(nameOf(rival), nameOf(from)) : output;
      return ask(sent).then((outputs) => outputs.map(toOwner).sort());
    }
    const [packet, opening] = [uncontested(sent, world), sent.opening && uncontested(sent.opening, world)];
    return packet === sent && opening === sent.opening ? undefined : ask({ ...packet, opening });
  },

  "Unknown unicast": (sent, ask, { world, mode }) => {
    if (sent.packet.dstMac !== UNKNOWN_MAC) return undefined;
    const closed = world.stations.filter((station) => isLocal(station) && !isOpen(mode, station)).map(nameOf);
    return ask(sent).then((outputs) => outputs.filter((output) => !closed.includes(output.split(" ")[0]!)));
  },
};

/** Those of docs/hybrid.md that a frame can show. */
export const HYBRID_DIFFERENCES: Record<string, Difference> = Object.fromEntries(
  ["A MAC that two ports claim", "Unknown unicast"].map((name) => [name, DIFFERENCES[name]!]),
);

function gatewayMacs({ from, packet }: Case, world: World): { right: string; other: string } {
  const [four, six] = ([4, 6] as const).map((family) => routerOf(world, from.network, family)!.mac) as [string, string];
  return familyOf(packet.ip!.src) === 4 ? { right: four, other: six } : { right: six, other: four };
}

export const ROUTING_DIFFERENCES: Record<string, Difference> = {
  "The gateway's MAC": (sent, ask, { world }) => {
    if (!sent.routed || !sent.to) return undefined;
    const { right, other } = gatewayMacs(sent, world);
    return ask(sent).then((outputs) => outputs.map((output) => output.replace(`src=${other}`, `src=${right}`)));
  },

  "A routed frame for an address pair's MAC": (sent, ask, { world }) => {
    const isForPair = (each?: Case) => each?.routed && each.to && each.packet.dstMac !== each.to.mac;
    if (!isForPair(sent) && !isForPair(sent.opening)) return undefined;
    const unrouted = (each: Case): Case =>
      isForPair(each) ? { ...each, routed: false, packet: { ...each.packet, srcMac: FORGED_MAC } } : each;
    const source = isForPair(sent) ? ` src=${gatewayMacs(sent, world).right}` : "";
    const asked = { ...unrouted(sent), opening: sent.opening && unrouted(sent.opening) };
    return ask(asked).then((outputs) => outputs.map((output) => output + source));
  },

  "A packet for this host's DVR MAC": (sent, ask, { dvrMacs }) => {
    const { to, packet } = sent;
    if (!to || packet.dstMac !== dvrMacs?.own) return undefined;
    const asked = { ...sent, packet: { ...packet, dstMac: to.mac } };
    return ask(asked).then((outputs) => outputs.map((output) => `${output} dst=${to.mac}`));
  },

  "A routed frame with no router here": ({ routed, from, packet }, _, { world, mode }) => {
    if (!routed || packet.dstMac !== UNKNOWN_MAC) return undefined;
    const open = world.stations.filter((it) => it.network === from.network && isLocal(it) && isOpen(mode, it));
    return open.map(nameOf).sort();
  },
};

/** Where holdfast must send the packet, and the differences that have changed the answer. */
export async function expectation(sent: Case, python: Ask, setting: Setting) {
  const used = new Set<string>();
  const differences = setting.mode === "hybrid" ? HYBRID_DIFFERENCES : { ...DIFFERENCES, ...ROUTING_DIFFERENCES };
  const ask = Object.entries(differences).reduceRight<Ask>(
    (next, [name, difference]) =>
      async (asked) => {
        const changed = await difference(asked, next, setting);
        const plain = await next(asked);
        if (asked === sent && changed && changed.join() !== plain.join()) used.add(name);
        return changed ?? plain;
      },
    // Conntrack accepts no neighbour advertisement, and the Python agent relies on that to drop a false one.
    (asked) =>
      python(
        setting.mode !== "hybrid" && isIcmpv6(asked, NEIGHBOUR_ADVERTISEMENT) ? { ...asked, state: "invalid" } : asked,
      ),
  );
  return { outputs: await ask(sent), used };
}

/** Packets that are aimed at the edges of a world's rules and addresses. */
import { BROADCAST } from "../lab/frames.js";
import { edgesOf, type Family, familyOf, linkLocalOf } from "./addresses.js";
import { isFiltered, isStateful, isStateless, type Mode, PERMITTED_ETHERTYPE } from "./modes.js";
import { ARP, ethertypeOf, hasPorts, ICMP, ICMPV6, isIcmp, RARP, SCTP, TCP, UDP } from "./packet.js";
import type { Datagram, Packet } from "./packet.js";
import type { Random } from "./random.js";
import type { Rule } from "./rules.js";
import { isLocal, type Pair, type Station, type World } from "./world.js";

export const CT_STATES = {
  new: "trk,new",
  established: "trk,est",
  invalid: "trk,inv",
  reply: "trk,est,rpl",
  "error about the opening": "trk,rel,rpl",
  "error about a reply": "trk,rel",
} as const;

export interface Case {
  /** The kinds that it is counted under. */
  kinds: string[];
  from: Station;
  /** Whose MAC it is sent to, if anybody's. */
  to?: Station;
  packet: Packet;
  state: keyof typeof CT_STATES;
  /** For a reply or an error: the packet that opened its connection. */
  opening?: Case;
  /** Its conntrack entry has the mark by which the Python agent revokes a connection. */
  marked?: boolean;
  /** It enters br-int by an ofport that no port has, tagged for `from`'s network. */
  stray?: boolean;
  /** The router on `from`'s host has sent it, with that host's DVR MAC. */
  routed?: boolean;
}

export const FORGED_MAC = "02:00:00:00:0b:ad";
export const UNKNOWN_MAC = "02:00:00:00:00:99";
const FAMILIES = [4, 6] as const;

export function pairsOf({ mac, ips, pairs }: Station): Pair[] {
  return [...[...ips, linkLocalOf(mac)].map((cidr) => ({ mac, cidr })), ...pairs];
}

function between(from: Station, to: Station | undefined, packet: Packet, ...kinds: string[]): Case {
  return { kinds, from, to, packet, state: "new" };
}

function carrying(srcMac: string, dstMac: string, ip: Datagram): Packet {
  return { srcMac, dstMac, ethertype: ethertypeOf(ip), ip };
}

/** A broadcast from each of the station's MACs, after which both switches know where it is. */
export function greetings(station: Station): Case[] {
  return pairsOf(station).map(({ mac, cidr }) => {
    const src = edgesOf(cidr).inside[0]!;
    const solicitation = { src, dst: "ff02::1", protocol: ICMPV6, ports: [135, 0] } as const;
    const arp = { srcMac: mac, dstMac: BROADCAST, ethertype: ARP, claim: src };
    return between(station, undefined, familyOf(src) === 4 ? arp : carrying(mac, BROADCAST, solicitation));
  });
}

export class CaseMaker {
  private readonly world: World;

  constructor(
    private readonly random: Random,
    world: World,
    private readonly mode: Mode,
  ) {
    this.world = { ...world, stations: world.stations.filter(({ kind }) => kind !== "router") };
  }

  next(): Case {
    const { random } = this;
    const near = random.pick(this.world.stations.filter(isLocal));
    const others = this.world.stations.filter((other) => other !== near && other.network === near.network);
    const remote = others.filter((other) => !isLocal(other));
    const far = random.pick(remote.length > 0 && random.percent(50) ? remote : others);
    const [from, to] = random.percent(50) ? [near, far] : [far, near];
    const kind = random.below(100);
    if (kind < 40) return this.inSomeState(this.aimed(from, to));
    if (kind < 65) return this.answer(this.aimed(from, to, true));
    if (kind < 75) return this.spoofed(this.aimed(near, far));
    if (kind < 90) return this.redirected(this.control(from, to), 40);
    if (kind < 97) return this.redirected(this.aimed(from, to), 100);
    const plain = this.aimed(near, far);
    if (kind < 98) return { ...plain, kinds: ["from an unknown ofport"], stray: true };
    return { ...plain, kinds: ["tagged by a guest"], packet: { ...plain.packet, vlan: random.pick([1, 2, 3, 1001]) } };
  }

  private ownAddress(station: Station, family: Family): { mac: string; ip: string } {
    const own = pairsOf(station).filter(({ cidr }) => familyOf(cidr) === family);
    const { mac, cidr } = this.random.percent(50) ? own[0]! : this.random.pick(own);
    return { mac, ip: this.random.pick(edgesOf(cidr).inside) };
  }

  /** At or just beyond an edge of what the rule names as its other end. */
  private nearRemote({ remote, family }: Rule): string | undefined {
    const all = remote.kind === "any" ? [] : "cidr" in remote ? [remote.cidr] : this.world.members.get(remote.id)!;
    const named = all.filter((cidr) => familyOf(cidr) === family);
    if (named.length === 0) return undefined;
    const { inside, outside } = edgesOf(this.random.pick(named));
    return this.random.pick([...inside, ...inside, ...outside]);
  }

  private nearService(
    rule: Rule | undefined,
    family: Family,
    answerable: boolean,
  ): Pick<Datagram, "protocol" | "ports"> {
    const { random } = this;
    const icmp = family === 4 ? ICMP : ICMPV6;
    const protocol = (random.percent(90) ? rule?.protocol : undefined) ?? random.pick([TCP, UDP, SCTP, icmp, 47, 51]);
    const near = (most: number, ...edges: (number | undefined)[]): number => {
      const edge = random.pick(edges) ?? random.below(most);
      return Math.min(most, Math.max(0, edge + random.pick([-1, 0, 0, 0, 1])));
    };
    if (protocol !== icmp) {
      const middle = rule?.min && rule.max && rule.min + random.below(Math.max(1, rule.max - rule.min));
      // Not port 0, which the Python agent gains or loses as it merges the ranges of remote groups.
      const port = near(65535, rule?.min, rule?.max, middle) || 1;
      // Sometimes the port that the rule names is the source, which must not count.
      return { protocol, ports: random.percent(92) ? [20000 + random.below(9999), port] : [port, 30000] };
    }
    const echo = family === 4 ? 8 : 128;
    return { protocol, ports: [answerable ? echo : near(255, rule?.min ?? echo), near(255, rule?.max ?? 0)] };
  }

  /** A new connection from a genuine source, near one of the rules of either end. */
  private aimed(from: Station, to: Station, answerable = false): Case {
    const { random } = this;
    const rulesOf = (station: Station, direction: string): Rule[] =>
      isLocal(station) ? station.groups.flatMap(({ rules }) => rules.filter((r) => r.direction === direction)) : [];
    const rules = [...rulesOf(from, "egress"), ...rulesOf(to, "ingress")];
    const rule = rules.length > 0 ? random.pick(rules) : undefined;
    const family = rule && random.percent(95) ? rule.family : random.pick(FAMILIES);
    const [source, target] = [this.ownAddress(from, family), this.ownAddress(to, family)];
    // This MAC leads to its owner, not to the port that has it in a pair.
    if (this.ownerOf(source.mac, from) !== from && answerable) return this.aimed(from, to, answerable);
    if (this.ownerOf(target.mac, to) !== to) target.mac = to.mac;
    const edge = rule?.family === family && random.percent(80) ? this.nearRemote(rule) : undefined;
    if (edge && rule?.direction === "ingress" && !isLocal(from)) source.ip = edge;
    if (edge && rule?.direction === "egress" && (!isLocal(to) || !answerable)) target.ip = edge;
    const ip = { src: source.ip, dst: target.ip, ...this.nearService(rule, family, answerable) };
    const kinds = [
      `IPv${family} ${isIcmp(ip) ? "ICMP" : hasPorts(ip.protocol) ? "with ports" : "without ports"}`,
      `${from.kind} to ${to.kind}`,
      `${from.network.type} network, ${isLocal(from) ? (isLocal(to) ? "on the host" : "outward") : "inward"}`,
      ...(from.trunk ? [`from a trunk's ${from.trunk.vlan ? "subport" : "parent"}`] : []),
      ...(to.trunk ? [`to a trunk's ${to.trunk.vlan ? "subport" : "parent"}`] : []),
      ...(rule ? [`${rule.direction} rule for ${rule.remote.kind}`] : []),
      ...([from, to].some((end) => isLocal(end) && end.groups.length > 1) ? ["several groups"] : []),
      ...([from, to].some((end) => isStateless(this.mode, end)) ? ["stateless group"] : []),
      ...(isLocal(from) && !from.ips.includes(ip.src) ? ["from an address pair or link-local address"] : []),
      ...(isLocal(from) && source.mac !== from.mac ? ["from the MAC of an address pair"] : []),
    ];
    return between(from, to, carrying(source.mac, target.mac, ip), ...kinds);
  }

  private ownerOf(mac: string, otherwise: Station): Station {
    return this.world.stations.find((station) => station.mac === mac) ?? otherwise;
  }

  /** The Python agent tracks a stateless port too, so it is no guide to what only one of two filters should see. */
  private isHalfTracked({ from, to }: Case): boolean {
    const ends = [from, to];
    return ends.some((end) => isStateless(this.mode, end)) && ends.some((end) => isStateful(this.mode, end));
  }

  private inSomeState(aimed: Case): Case {
    const invalid = this.isHalfTracked(aimed) ? [] : (["invalid"] as const);
    const state = this.random.pick(["new", "new", "new", "new", "established", "established", ...invalid] as const);
    return { ...aimed, state, kinds: state === "invalid" ? [state] : [...aimed.kinds, state] };
  }

  private answer(opening: Case): Case {
    if (this.isHalfTracked(opening)) return opening;
    const { random } = this;
    const { srcMac, dstMac, ip } = opening.packet as Required<Packet>;
    const v4 = familyOf(ip.src) === 4;
    const ports = isIcmp(ip) ? ([v4 ? 0 : 129, ip.ports[1]] as const) : ([ip.ports[1], ip.ports[0]] as const);
    const reply = { ...ip, src: ip.dst, dst: ip.src, ports, ack: true };
    const errorAbout = (quoted: Datagram): Datagram => {
      const kind = v4 ? ({ protocol: ICMP, ports: [3, 4] } as const) : ({ protocol: ICMPV6, ports: [2, 0] } as const);
      return { src: quoted.dst, dst: quoted.src, ...kind, quoted };
    };
    const state = random.pick(["reply", "reply", "reply", "error about the opening", "error about a reply"] as const);
    const back = state === "reply" ? reply : errorAbout(ip);
    const sent =
      state === "error about a reply"
        ? between(opening.from, opening.to, carrying(srcMac, dstMac, errorAbout(reply)))
        : between(opening.to!, opening.from, carrying(dstMac, srcMac, back));
    const marked = random.percent(10);
    return { ...sent, kinds: [marked ? "marked as revoked" : `IPv${v4 ? 4 : 6} ${state}`], state, opening, marked };
  }

  /** The sender's own addresses, their neighbours, another station's, and none. */
  private doubtfulAddress(from: Station, family: Family): string {
    const ofFamily = (station: Station) => pairsOf(station).filter(({ cidr }) => familyOf(cidr) === family);
    const { inside, outside } = edgesOf(this.random.pick(ofFamily(from)).cidr);
    const other = edgesOf(ofFamily(this.random.pick(this.world.stations))[0]!.cidr).inside[0]!;
    const derived = family === 6 ? from.pairs.map(({ mac }) => linkLocalOf(mac)) : [];
    return this.random.pick([...inside, ...outside, ...derived, other, family === 4 ? "0.0.0.0" : "::"]);
  }

  private doubtfulMac(from: Station, to: Station | undefined): string {
    const neighbours = this.world.stations.filter((other) => other.network === from.network && other !== to);
    return this.random.pick([...pairsOf(from).map(({ mac }) => mac), FORGED_MAC, this.random.pick(neighbours).mac]);
  }

  private spoofed(aimed: Case): Case {
    const { from, to, packet } = aimed;
    const family = familyOf(packet.ip!.src);
    if (this.random.percent(40)) {
      return { ...aimed, kinds: ["doubtful source MAC"], packet: { ...packet, srcMac: this.doubtfulMac(from, to) } };
    }
    const ip = { ...packet.ip!, src: this.doubtfulAddress(from, family) };
    return { ...aimed, kinds: [`doubtful IPv${family} source`], packet: { ...packet, ip } };
  }

  /** ARP, DHCP, neighbour discovery and other ethertypes. */
  private control(from: Station, to: Station): Case {
    const { random } = this;
    const what = random.pick(["ARP", "ARP", "DHCP", "DHCP", "ND", "ND", "ND", "ethertype", "RARP"] as const);
    const family = what === "ND" ? 6 : what === "DHCP" ? random.pick(FAMILIES) : 4;
    const own = this.ownAddress(from, family);
    const srcMac = isLocal(from) && random.percent(20) ? this.doubtfulMac(from, to) : own.mac;
    const src = random.percent(35) ? this.doubtfulAddress(from, family) : own.ip;
    const frame = { srcMac, dstMac: to.mac };
    if (what === "ARP") return between(from, to, { ...frame, ethertype: ARP, claim: src }, "ARP");
    if (what === "RARP") return between(from, undefined, { srcMac, dstMac: BROADCAST, ethertype: RARP }, "RARP");
    if (what === "ethertype") {
      const ethertype = PERMITTED_ETHERTYPE + random.below(2);
      const kind = ethertype === PERMITTED_ETHERTYPE ? "permitted ethertype" : "other ethertype";
      return between(from, to, { ...frame, ethertype }, kind);
    }
    const ends = { src, dst: this.ownAddress(to, family).ip };
    if (what === "DHCP") {
      const both = family === 4 ? [67, 68] : [546, 547];
      const ports = random.percent(80) ? random.some(2, both) : [random.pick(both), random.pick([...both, 69])];
      const ip = { ...ends, protocol: UDP, ports: ports as [number, number] };
      return between(from, to, carrying(srcMac, to.mac, ip), `DHCPv${family}`);
    }
    const type = random.pick([130, 131, 133, 133, 134, 135, 136, 136, 136, 137, 143]);
    const target = type === 135 || type === 136 ? this.doubtfulAddress(from, 6) : undefined;
    const ip = { ...ends, protocol: ICMPV6, ports: [type, 0] as const, target };
    const forged = type === 136 && isFiltered(this.mode, from) && random.percent(30);
    if (forged)
      return between(from, to, carrying(FORGED_MAC, to.mac, { ...ip, target: own.ip }), "forged advertisement");
    return between(
      from,
      to,
      carrying(srcMac, to.mac, ip),
      type === 136 ? "neighbour advertisement" : "other discovery",
    );
  }

  private redirected(aimed: Case, chance: number): Case {
    if (!aimed.to || !this.random.percent(chance)) return aimed;
    const dstMac = this.random.pick([BROADCAST, "01:00:5e:01:02:03", "33:33:00:00:00:01", UNKNOWN_MAC, UNKNOWN_MAC]);
    const kinds = chance < 100 ? aimed.kinds : [dstMac === UNKNOWN_MAC ? "to an unknown MAC" : "to a group MAC"];
    return { ...aimed, kinds, to: undefined, packet: { ...aimed.packet, dstMac } };
  }
}

/** Whether real frames can bring the case about, and teach neither switch a wrong place for a MAC. */
export function canBeSent({ from, to, packet, state, marked, stray }: Case, { stations }: World, mode: Mode): boolean {
  if (marked || stray || state === "established" || state === "invalid" || from.network.type === "vxlan") return false;
  if (mode !== "hybrid" && (isStateless(mode, from) || isStateless(mode, to))) return false;
  const others = stations.filter((station) => station !== from);
  return isFiltered(mode, from) && packet.ip && !packet.ip.target
    ? others.every(({ mac }) => mac !== packet.srcMac || from.pairs.every((pair) => pair.mac !== mac))
    : others.every(({ mac }) => mac !== packet.srcMac);
}

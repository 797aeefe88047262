/** What distributed routers add to the packets between the ports of a network. */
import { BROADCAST } from "../lab/frames.js";
import { type Family, familyOf } from "./addresses.js";
import { type Case, type CaseMaker, UNKNOWN_MAC } from "./cases.js";
import { ARP, ethertypeOf, ICMPV6, type Packet } from "./packet.js";
import type { Random } from "./random.js";
import { isLocal, routerOf, type Station, type World } from "./world.js";

/** The twins' own, and their peer's. */
export interface DvrMacs {
  own: string;
  peer: string;
}

const ROUTER_ADVERTISEMENT = 134;

export class RoutedCaseMaker {
  constructor(
    private readonly random: Random,
    private readonly world: World,
    private readonly plain: CaseMaker,
    private readonly macs: DvrMacs,
  ) {}

  next(): Case {
    const { random } = this;
    const sent = this.plain.next();
    const { from, to, packet, stray } = sent;
    if (random.percent(40) || !to || stray) return sent;
    if (packet.ethertype === ARP) return this.arp(from, to);
    if (!packet.ip) return sent;
    if (sent.opening === undefined && random.percent(25)) return this.astray(sent, familyOf(packet.ip.src));
    const beyond = [from, to].find((end) => !isLocal(end)) ?? random.pick([from, to]);
    const routed = this.through(sent, beyond);
    const kind = sent.opening ? "answer" : `IPv${familyOf(packet.ip.src)} packet`;
    const way = routed.to!.kind === "router" ? "to the router" : `from ${routed.routed ? "the peer's" : "the"} router`;
    return { ...routed, kinds: [`${kind} ${way}`, `${from.network.type} network, ${way}`] };
  }

  private router({ network }: Station, family: Family): Station {
    return routerOf(this.world, network, family)!;
  }

  /** The same conversation, as if one end were on another network. Each host routes what its own guests send. */
  private through(sent: Case, beyond: Station): Case {
    const { from, packet } = sent;
    const router = this.router(from, familyOf(packet.ip!.src));
    const opening = sent.opening && this.through(sent.opening, beyond);
    if (from !== beyond) return { ...sent, opening, to: router, packet: { ...packet, dstMac: router.mac } };
    return isLocal(from)
      ? { ...sent, opening, from: router, packet: { ...packet, srcMac: router.mac } }
      : { ...sent, opening, routed: true, packet: { ...packet, srcMac: this.macs.peer } };
  }

  /** The ways of a router that end at no guest of this host. */
  private astray(sent: Case, family: Family): Case {
    const { random, macs } = this;
    const router = this.router(sent.from, family);
    const remote = this.world.stations.find((each) => each.network === router.network && !isLocal(each))!;
    const packet = { ...sent.packet, vlan: undefined };
    const advertisement = {
      src: "fe80::1",
      dst: "ff02::1",
      protocol: ICMPV6,
      ports: [ROUTER_ADVERTISEMENT, 0],
    } as const;
    const toAll = { dstMac: "33:33:00:00:00:01", ethertype: ethertypeOf(advertisement), ip: advertisement };
    const made = (kind: string, from: Station, to: Station | undefined, changes: Partial<Packet>): Case => ({
      kinds: [`${from.network.type} network, ${kind}`],
      from,
      to,
      state: "new",
      routed: changes.srcMac === macs.peer,
      packet: { ...packet, srcMac: from.mac, ...changes },
    });
    return random.pick([
      made("from the router to the uplink", router, remote, { dstMac: remote.mac }),
      made("from the router to an unknown MAC", router, undefined, { dstMac: UNKNOWN_MAC }),
      made("advertised by the router", this.router(router, 6), undefined, toAll),
      made("advertised by the peer's router", remote, undefined, { ...toAll, srcMac: macs.peer }),
      made("from the peer's router to an unknown MAC", remote, undefined, { srcMac: macs.peer, dstMac: UNKNOWN_MAC }),
      made("from the uplink to the router", remote, router, { dstMac: router.mac }),
      made("from the uplink to the DVR MAC", remote, router, { dstMac: macs.own }),
    ]);
  }

  private arp(from: Station, to: Station): Case {
    const router = this.router(from, 4);
    const [near, far] = isLocal(from) ? [from, to] : [to, from];
    const question = (kind: string, asker: Station, asked: Station): Case => ({
      kinds: [`${from.network.type} network, ARP ${kind}`],
      from: asker,
      state: "new",
      packet: { srcMac: asker.mac, dstMac: BROADCAST, ethertype: ARP, claim: asker.ips[0], asks: asked.ips[0] },
    });
    return this.random.pick([
      question("for the gateway", near, router),
      question("from the router", router, far),
      question("between guests", near, far),
    ]);
  }
}

import { type Datagram, ethertypeOf, ICMP, ICMPV6, packetBytes, TCP, UDP } from "../../differential/packet.js";
import * as lab from "../../lab/index.js";
import { RemoteSocket } from "../../lab/sockets.js";

export interface End {
  mac: string;
  addresses: readonly string[];
}

export type Contents = Partial<Datagram> & { vlan?: number };

export function datagram(from: End, to: End, family: 4 | 6, contents: Contents = {}): Datagram {
  const [src, dst] = [from, to].map(({ addresses }) => addresses[family === 4 ? 0 : 1]) as [string, string];
  return { src, dst, protocol: UDP, ports: [4000, 5000], ...contents };
}

/** A UDP datagram, unless the contents say otherwise. */
export function frame(from: End, to: End, family: 4 | 6 = 4, contents: Contents = {}): Buffer {
  const ip = datagram(from, to, family, contents);
  return packetBytes({ srcMac: from.mac, dstMac: to.mac, ethertype: ethertypeOf(ip), ip }, contents.vlan);
}

/** The first packet of a conversation, its answer, and the narrowest rule that admits the first. */
export function exchanges(family: 4 | 6, sourcePort: number) {
  const [protocol, request, reply] = family === 4 ? [ICMP, 8, 0] : [ICMPV6, 128, 129];
  const ported = (protocol: number) => ({
    question: { protocol, ports: [sourcePort, 5000] as const },
    answer: { protocol, ports: [5000, sourcePort] as const, ack: true },
    rule: { family, protocol, min: 5000, max: 5000 },
  });
  const echo = {
    question: { protocol, ports: [request, 0] as const },
    answer: { protocol, ports: [reply, 0] as const },
    rule: { family, protocol, min: request, max: 0 },
  };
  return [ported(TCP), ported(UDP), echo];
}

/** A UDP socket that records what it hears, from one address and port. */
export function listen(where: lab.Source, address: string, port: number, sourcePort?: number) {
  const heard: string[] = [];
  const spec = { namespace: where.name, kind: "udp", address, port, sourcePort } as const;
  const socket = new RemoteSocket(spec, { onData: (data) => heard.push(data.toString()) });
  lab.onTidy(() => socket.close());
  return { socket, heard };
}

import { type Datagram, ethertypeOf, packetBytes, UDP } from "../../differential/packet.js";

interface End {
  mac: string;
  addresses: readonly string[];
}

type Contents = Partial<Datagram> & { vlan?: number };

export function datagram(from: End, to: End, family: 4 | 6, contents: Contents = {}): Datagram {
  const [src, dst] = [from, to].map(({ addresses }) => addresses[family === 4 ? 0 : 1]) as [string, string];
  return { src, dst, protocol: UDP, ports: [4000, 5000], ...contents };
}

/** A UDP datagram, unless the contents say otherwise. */
export function frame(from: End, to: End, family: 4 | 6 = 4, contents: Contents = {}): Buffer {
  const ip = datagram(from, to, family, contents);
  return packetBytes({ srcMac: from.mac, dstMac: to.mac, ethertype: ethertypeOf(ip), ip }, contents.vlan);
}

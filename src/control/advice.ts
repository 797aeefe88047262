// A packet in words, and the commands that would let it through. They hold only ids, addresses and numbers.
import type { Packet } from "./shapes.js";

export function describePacket({ protocol, source, destination }: Packet): string {
  const end = ({ address, port, mac }: Packet["source"]): string => {
    if (address === "") return mac;
    return `${port === null ? address : `${address.includes(":") ? `[${address}]` : address}:${port}`} (${mac})`;
  };
  return `${protocol} ${end(source)} -> ${end(destination)}`;
}

/** The narrowest rule that allows the packet. */
export function ruleFor(packet: Packet, direction: "ingress" | "egress", groupId: string | undefined): string | null {
  const remote = (direction === "ingress" ? packet.source : packet.destination).address;
  if (groupId === undefined || remote === "") return null;
  const [protocol = "", type] = packet.protocol.split("/");
  return [
    `openstack security group rule create --${direction}`,
    ...(remote.includes(":") ? ["--ethertype IPv6"] : []),
    `--protocol ${protocol === "icmpv6" ? "ipv6-icmp" : protocol}`,
    ...(type === undefined ? [] : [`--icmp-type ${type}`]),
    ...(packet.destination.port === null ? [] : [`--dst-port ${packet.destination.port}`]),
    `--remote-ip ${remote}/${remote.includes(":") ? 128 : 32} ${groupId}`,
  ].join(" ");
}

/** The address pair that lets a port send from this source. */
export function pairFor(
  source: Pick<Packet["source"], "mac" | "address">,
  portId: string,
  ownMac?: string,
): string | null {
  if (["", "0.0.0.0", "::"].includes(source.address)) return null;
  const mac = source.mac === ownMac ? "" : `,mac-address=${source.mac}`;
  return `openstack port set --allowed-address ip-address=${source.address}${mac} ${portId}`;
}

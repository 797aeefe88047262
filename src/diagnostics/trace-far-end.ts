// The other end of a traced packet, as the server knows it. A trace works without these answers.
import type { Snapshot } from "../agent/snapshot.js";
import { Exit, Failure } from "../control/protocol.js";
import type { PacketQuestion, TraceQuestion } from "../control/requests.js";
import type { RemoteEnd } from "../control/shapes.js";
import { covers, familyOf, groupMacOf, linkLocal, type Ip } from "../model/values.js";
import type { Directory, ListedPort } from "../neutron/directory.js";
import type { PortState } from "../ports/state.js";
import { orFailure } from "../util/errors.js";
import { reasonOf } from "./ports.js";
import { identityOf, ROUTER_OWNERS } from "./trace-route.js";

const SECONDS = 3;
const DHCP = "network:dhcp";
export const METADATA_REQUEST = {
  direction: "egress",
  peer: "169.254.169.254",
  protocol: "tcp",
  destinationPort: 80,
} as const;

export interface FarEnd {
  readonly port?: ListedPort;
  /** Why nobody there will get the packet. */
  readonly lost?: string;
}

async function find(
  directory: Directory,
  filters: Parameters<Directory["find"]>[0],
): Promise<ListedPort[] | undefined> {
  const ports = await orFailure(directory.find(filters, SECONDS));
  return ports instanceof Error ? undefined : ports;
}

/** Completes "port ID ...". */
function faultOf(snapshot: Snapshot, { id, host, status }: ListedPort): string | undefined {
  const local = snapshot.ports.find(({ vif }) => vif.portId === id);
  if (local?.committed) return undefined;
  if (local) return `is not wired: ${reasonOf(snapshot, local) ?? ""}`;
  if (host === snapshot.settings.host) return "is bound to this host, but not plugged";
  if (host === "") return "is bound to no host";
  return status === "ACTIVE" ? undefined : `is ${status} on ${host}`;
}

/** The first of these ports that works. */
function choose(snapshot: Snapshot, ports: readonly ListedPort[], what: string): FarEnd {
  const working = ports.find((port) => faultOf(snapshot, port) === undefined);
  if (working) return { port: working };
  const faults = ports.slice(0, 3).map((port) => `${what} ${port.id} ${faultOf(snapshot, port) ?? ""}`);
  return { port: ports[0], lost: faults.join(", and ") || `the network has no ${what}` };
}

/** Who answers for this address. A VIP is a port that is not bound, whose address other ports list as a pair. */
export async function holderOf(
  snapshot: Snapshot,
  directory: Directory,
  networkId: string,
  address: Ip,
): Promise<FarEnd> {
  if (groupMacOf(address)) return {};
  const [port] = (await find(directory, { network_id: [networkId], fixed_ips: { ip_address: [address] } })) ?? [];
  if (!port) return {};
  if (port.host !== "") return choose(snapshot, [port], "port");
  // A distributed router's port has no one host.
  const all = port.deviceOwner.startsWith("network:") ? undefined : await find(directory, { network_id: [networkId] });
  const holders = all?.filter(({ addressPairs }) => addressPairs.some(({ cidr }) => covers(cidr, address)));
  if (!holders) return {};
  if (holders.length > 0) return choose(snapshot, holders, "port");
  const unheld = `${address} belongs to port ${port.id}, which is bound to no host`;
  return { lost: `${unheld}, and no port of the network lists it as an address pair` };
}

function dhcpQuestion(port: PortState, { reply }: TraceQuestion, server: ListedPort | undefined): PacketQuestion {
  const { mac, addresses } = identityOf(port);
  const v6 = mac !== undefined && addresses.length > 0 && addresses.every((ip) => familyOf(ip) === 6);
  const [client, serverPort] = v6 ? [546, 547] : [68, 67];
  const [common, address] = [{ port: port.vif.claim, protocol: "udp" } as const, v6 ? linkLocal(mac) : undefined];
  if (!reply) {
    const ends = { address: address ?? "0.0.0.0", peer: v6 ? "ff02::1:2" : "255.255.255.255" };
    return { ...common, ...ends, direction: "egress", sourcePort: client, destinationPort: serverPort };
  }
  const peer = server && (v6 ? linkLocal(server.mac) : server.fixedIps.find(({ ip }) => familyOf(ip) === 4)?.ip);
  if (!peer)
    throw new Failure(Exit.no, "The server names no DHCP port on this network, so there is no reply to trace.");
  const ends = { address, peer, peerMac: server.mac };
  return { ...common, ...ends, direction: "ingress", sourcePort: serverPort, destinationPort: client };
}

/** The packet that `--dhcp` or `--metadata` stands for, and the port that serves it. */
export async function serviceOf(
  snapshot: Snapshot,
  directory: Directory,
  port: PortState,
  question: TraceQuestion,
): Promise<{ question: PacketQuestion; far: FarEnd }> {
  const { networkId } = identityOf(port);
  const owners = question.service === "dhcp" ? [DHCP] : [...ROUTER_OWNERS, DHCP];
  const ports =
    networkId === undefined ? undefined : await find(directory, { network_id: [networkId], device_owner: owners });
  if (question.service === "dhcp") {
    const far = ports ? choose(snapshot, ports, "DHCP port") : {};
    return { question: dhcpQuestion(port, question, far.port), far };
  }
  // A guest sends it to its gateway. Only on a subnet without a router does the DHCP port serve metadata.
  const subnets = port.config?.fixedIps.flatMap(({ ip, subnetId }) => (familyOf(ip) === 4 ? subnetId : [])) ?? [];
  const near = ports?.filter(({ fixedIps }) => fixedIps.some(({ subnetId }) => subnets.includes(subnetId)));
  const routers = near?.filter(({ deviceOwner }) => deviceOwner !== DHCP) ?? [];
  const what = routers.length > 0 ? "router port" : near?.length ? "DHCP port" : "router port or DHCP port";
  const far = near ? choose(snapshot, routers.length > 0 ? routers : near, what) : {};
  return { question: { ...question, ...METADATA_REQUEST, peerMac: question.peerMac ?? far.port?.mac }, far };
}

function protocolFlags({ protocol, sourcePort, destinationPort }: PacketQuestion): string[] {
  if (typeof protocol === "number") return ["--protocol", String(protocol)];
  const numbers = destinationPort === undefined || protocol === "arp" ? [] : [String(destinationPort)];
  return [`--${protocol}`, ...numbers, ...(sourcePort === undefined ? [] : ["--source-port", String(sourcePort)])];
}

/** The same packet, as the other host sees it. `near` is who sends or gets it on that network. */
export function remoteEndOf(
  { settings, ports }: Snapshot,
  { port }: FarEnd,
  question: PacketQuestion,
  near: { readonly address: string; readonly mac: string },
  farAddress: string,
): RemoteEnd | null {
  if (!port || [settings.host, ""].includes(port.host) || ports.some(({ vif }) => vif.portId === port.id)) return null;
  const command = [
    ...["holdfast", "trace", port.id, question.direction === "egress" ? "--from" : "--to", near.address],
    ...["--peer-mac", near.mac, ...protocolFlags(question)],
    ...(port.fixedIps[0]?.ip === farAddress ? [] : ["--address", farAddress]),
    ...(question.reply ? ["--reply"] : []),
  ];
  return { portId: port.id, host: port.host, status: port.status, command };
}

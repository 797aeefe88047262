// What a command may ask the agent. The client imports only the types, and so does not load zod.
import * as z from "zod";

const name = z.string();
const time = z.number().optional();
const portNumber = z.int().min(0).max(65535).optional();

const traceQuestion = z.object({
  port: name,
  direction: z.literal(["ingress", "egress"]),
  /** An address, or another port of this host. */
  peer: name.optional(),
  /** In place of a peer and a protocol. */
  service: z.literal(["dhcp", "metadata"]).optional(),
  /** Trace the reply to this packet. */
  reply: z.boolean().optional(),
  peerMac: name.optional(),
  /** The peer lies beyond a router that has a port on this host. */
  routed: z.boolean().optional(),
  /** In place of the port's own. */
  address: name.optional(),
  mac: name.optional(),
  protocol: z.union([z.literal(["tcp", "udp", "sctp", "icmp", "arp"]), z.int().min(0).max(255)]),
  sourcePort: portNumber,
  /** Or the ICMP type. */
  destinationPort: portNumber,
});

export const request = z.discriminatedUnion("ask", [
  z.object({ ask: z.literal(["status", "unplugged", "tunnels"]) }),
  z.object({ ask: z.literal("drops"), ports: z.array(name).optional(), since: time, until: time }),
  z.object({ ask: z.literal(["ports", "flows"]), port: name.optional() }),
  traceQuestion.extend({ ask: z.literal("trace") }),
  // These answer again at each change, until the client hangs up.
  z.object({ ask: z.literal(["watch-status", "resync", "watch-switch", "hold-switch"]) }),
  z.object({ ask: z.literal("watch-port"), port: name, version: name.optional() }),
]);

export type TraceQuestion = z.infer<typeof traceQuestion>;
export type PacketQuestion = TraceQuestion & { peer: string };
export type Request = z.infer<typeof request>;

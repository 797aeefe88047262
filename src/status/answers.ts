// What the agent does with each request on its socket.
import { once } from "node:events";
import * as z from "zod";
import type { Agent } from "../agent/agent.js";
import { isForeseen } from "../agent/world.js";
import { VERSION } from "../util/version.js";
import { listFlows } from "./flows.js";
import { findPlugs, portStatusOf, portWaitOf } from "./ports.js";
import { Exit, Failure, type Request } from "./protocol.js";
import { statusOf } from "./snapshot.js";
import type { Handler } from "./socket.js";
import { trace } from "./trace.js";

/** A status costs a look at every port, and a busy agent changes many times a second. */
const STATUS_EVERY_MS = 50;

const name = z.string();
const portNumber = z.int().min(0).max(65535).optional();
const request: z.ZodType<Request> = z.discriminatedUnion("ask", [
  z.object({ ask: z.literal(["status", "watch-status", "resync"]) }),
  z.object({ ask: z.literal(["ports", "flows"]), port: name.optional() }),
  z.object({ ask: z.literal("watch-port"), port: name, version: name.optional() }),
  z.object({
    ask: z.literal("trace"),
    port: name,
    direction: z.literal(["ingress", "egress"]),
    peer: name,
    peerMac: name.optional(),
    routed: z.boolean().optional(),
    address: name.optional(),
    mac: name.optional(),
    protocol: z.union([z.literal(["tcp", "udp", "sctp", "icmp", "arp"]), z.int().min(0).max(255)]),
    sourcePort: portNumber,
    destinationPort: portNumber,
  }),
]);

type Send = (answer: unknown) => void;

/** Sends what `look` sees, now and whenever it differs. */
async function watch(agent: Agent, look: () => unknown, everyMs: number, send: Send, over: AbortSignal): Promise<void> {
  if (over.aborted) return;
  let sent = "";
  let timer: NodeJS.Timeout | undefined;
  const tell = (): void => {
    timer = undefined;
    const answer = look();
    const text = JSON.stringify(answer);
    if (text !== sent) send(answer);
    sent = text;
  };
  const changed = (): void => void (timer ??= setTimeout(tell, everyMs));
  tell();
  agent.on("change", changed);
  await once(over, "abort");
  agent.off("change", changed);
  clearTimeout(timer);
}

/** A plugger asks just after its own write. ovsdb-server sends the news of that before it answers a later request. */
async function catchUp({ world: { ovsdb } }: Agent): Promise<void> {
  try {
    await ovsdb.transact([]);
  } catch (error) {
    if (!isForeseen(error)) throw error;
  }
}

async function answer(agent: Agent, asked: Request, send: Send, hungUp: AbortSignal): Promise<void> {
  switch (asked.ask) {
    case "status":
      send(statusOf(agent));
      return;
    case "ports": {
      const { phase } = agent;
      const plugs = asked.port === undefined ? agent.planner.plugs : findPlugs(agent, asked.port);
      send(plugs.map((plug) => portStatusOf(plug, phase)).sort((a, b) => a.id.localeCompare(b.id)));
      return;
    }
    case "flows":
      send(await listFlows(agent, asked.port));
      return;
    case "trace":
      send(await trace(agent, asked));
      return;
    case "resync":
      if (agent.phase.name === "holding")
        throw new Failure(Exit.no, `The agent is holding, and will sync by itself when it can: ${agent.phase.reason}.`);
      agent.world.log.info("Syncing again, on request");
      agent.resync();
      return watch(agent, () => statusOf(agent), STATUS_EVERY_MS, send, hungUp);
    case "watch-status":
      return watch(agent, () => statusOf(agent), STATUS_EVERY_MS, send, hungUp);
    case "watch-port":
      await catchUp(agent);
      return watch(agent, () => portWaitOf(agent, asked.port, asked.version), 0, send, hungUp);
  }
}

export function answersOf(agent: Agent): Handler {
  // One listener for each plugger that waits.
  agent.setMaxListeners(0);
  return async (raw, send, hungUp) => {
    const asked = request.safeParse(raw).data;
    if (!asked) throw new Failure(Exit.mistake, `The running agent, holdfast ${VERSION}, does not know this request.`);
    try {
      await answer(agent, asked, send, hungUp);
    } catch (error) {
      throw isForeseen(error) ? new Failure(Exit.no, `Cannot ask the switch: ${error.message}.`) : error;
    }
  };
}

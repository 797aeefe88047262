// The commands that only ask the running agent. Each returns its exit code.
import { runtimeDirectoryOf } from "../config/runtime-directory.js";
import { Client, type Followed } from "../control/client.js";
import { Exit, Failure } from "../control/protocol.js";
import type { TraceQuestion } from "../control/requests.js";
import type { Status } from "../control/shapes.js";
import { renderFlows, renderTrace } from "./render/flows.js";
import {
  describePhase,
  describePorts,
  renderPort,
  renderPorts,
  renderStatus,
  renderUnplugged,
} from "./render/status.js";
import { count, duration, print, Progress, show, type Format } from "./terminal.js";

/** These make the agent read the switch. */
const SLOW_ANSWER_SECONDS = 90;

export function agentClient(): Client {
  return new Client(runtimeDirectoryOf(process.env));
}

/** Undefined if no agent answers. */
export function runningStatus(): Promise<Status | undefined> {
  return agentClient().ask({ ask: "status" }).catch(unlessRunning);
}

export function unlessRunning(error: unknown): undefined {
  if (error instanceof Failure && error.exitCode === Exit.notRunning) return undefined;
  throw error;
}

export async function awaitSync(
  ask: "watch-status" | "resync",
  seconds: number,
  format: Format,
): Promise<Followed<Status>> {
  const progress = new Progress(format);
  const hear = (status: Status): boolean => {
    if (status.phase !== "in-sync") progress.say(describePhase(status));
    return status.phase === "in-sync";
  };
  try {
    const followed = await agentClient().follow({ ask }, seconds, hear, { awaitAgent: ask === "watch-status" });
    if (followed.ending === "gone") throw new Failure(Exit.notRunning, "The agent stopped before it was in sync.");
    return followed;
  } finally {
    progress.end();
  }
}

function exitFor({ phase }: Status): number {
  return phase === "in-sync" ? Exit.good : Exit.no;
}

export async function status(options: Format & { wait?: number }): Promise<number> {
  const answer =
    options.wait === undefined
      ? await agentClient().ask({ ask: "status" })
      : (await awaitSync("watch-status", options.wait, options)).last;
  show(options, answer, renderStatus);
  return exitFor(answer);
}

export async function resync(options: Format & { timeout: number }): Promise<number> {
  const { repairs } = await agentClient().ask({ ask: "status" });
  const began = performance.now();
  const { last } = await awaitSync("resync", options.timeout, options);
  const took = duration(performance.now() - began);
  show(options, last, () => [
    last.phase === "in-sync"
      ? `In sync after ${took}, with ${count(last.repairs - repairs, "repair")}. Ports: ${describePorts(last)}.`
      : `Not in sync after ${took}, and still ${describePhase(last)}.`,
  ]);
  return exitFor(last);
}

export async function ports(port: string | undefined, options: Format & { unplugged?: boolean }): Promise<number> {
  if (options.unplugged) {
    if (port !== undefined) throw new Failure(Exit.mistake, "--unplugged takes no port.");
    const unplugged = await agentClient().ask({ ask: "unplugged" }, SLOW_ANSWER_SECONDS);
    show(options, { ports: unplugged }, () => renderUnplugged(unplugged));
    return Exit.good;
  }
  const found = await agentClient().ask({ ask: "ports", port });
  show(options, { ports: found }, () =>
    port === undefined ? renderPorts(found) : found.flatMap((one, i) => [...(i > 0 ? [""] : []), ...renderPort(one)]),
  );
  return Exit.good;
}

export async function flows(port: string | undefined, options: Format): Promise<number> {
  const found = await agentClient().ask({ ask: "flows", port }, SLOW_ANSWER_SECONDS);
  show(options, { flows: found }, () => renderFlows(found));
  return Exit.good;
}

export async function waitPort(
  id: string,
  options: Format & { ifaceIdVer?: string; timeout: number },
): Promise<number> {
  const request = { ask: "watch-port", port: id, version: options.ifaceIdVer } as const;
  const { last, ending } = await agentClient().follow(request, options.timeout, ({ installed }) => installed);
  const answer = ending === "gone" ? { ...last, reason: "the agent has stopped" } : last;
  show(options, answer, () => (answer.installed ? [`Port ${id} is installed.`] : []));
  if (answer.installed) return Exit.good;
  if (!options.json)
    print([`Port ${id} is not installed after ${options.timeout} s: ${answer.reason ?? ""}.`], process.stderr);
  return Exit.no;
}

export interface TraceOptions
  extends Format, Pick<TraceQuestion, "address" | "mac" | "peerMac" | "routed" | "sourcePort" | "reply"> {
  readonly to?: string;
  readonly from?: string;
  readonly tcp?: number;
  readonly udp?: number;
  readonly sctp?: number;
  readonly icmp?: number | true;
  readonly arp?: true;
  readonly dhcp?: true;
  readonly metadata?: true;
  readonly protocol?: number;
  readonly verbose?: boolean;
}

export function questionOf(port: string, options: TraceOptions): TraceQuestion {
  const { to, from, address, mac, peerMac, routed, sourcePort, icmp, reply } = options;
  const service = (["dhcp", "metadata"] as const).find((name) => options[name]);
  if (service) return { port, service, direction: "egress", protocol: "udp", address, mac, peerMac, sourcePort, reply };
  const peer = to ?? from;
  if (peer === undefined)
    throw new Failure(Exit.mistake, "Say where the packet goes with --to, or where it comes from with --from.");
  const ends = {
    port,
    direction: to === undefined ? "ingress" : "egress",
    peer,
    peerMac,
    routed,
    address,
    mac,
    ...(reply && { reply }),
  } as const;
  const transport = (["tcp", "udp", "sctp"] as const).find((name) => options[name] !== undefined);
  if (transport) return { ...ends, protocol: transport, sourcePort, destinationPort: options[transport] };
  if (sourcePort !== undefined) throw new Failure(Exit.mistake, "--source-port needs --tcp, --udp or --sctp.");
  if (options.arp) return { ...ends, protocol: "arp" };
  return { ...ends, protocol: options.protocol ?? "icmp", destinationPort: icmp === true ? undefined : icmp };
}

export async function trace(port: string, options: TraceOptions): Promise<number> {
  const answer = await agentClient().ask({ ask: "trace", ...questionOf(port, options) }, SLOW_ANSWER_SECONDS);
  if (options.reply && !answer.reply) throw new Failure(Exit.mistake, "The running agent is too old for --reply.");
  show(options, answer, () => renderTrace(answer, options));
  return answer.verdict === "allowed" ? Exit.good : Exit.no;
}

import { readFileSync, readdirSync, statSync } from "node:fs";
import net from "node:net";
import path from "node:path";
import { OvsdbError, RpcRefused } from "../ovsdb/errors.js";
import { RpcPeer } from "../ovsdb/rpc.js";
import { pause } from "../../util/backoff.js";
import { codeOf, messageOf, orFailure } from "../../util/errors.js";
import { Channel } from "./channel.js";
import { SwitchError } from "./errors.js";
import { BARRIER, DELETE_NOTHING } from "./messages.js";
import { shared } from "../../util/shared.js";

const TIMEOUT_MS = 20_000;
const NUDGE_MS = 10;
/** The default of `other_config:max-revalidator`: the longest time from the start of one round to that of the next. */
const ROUND_INTERVAL_MS = 500;

/** Talks to ovs-vswitchd as ovs-appctl does. Each retryable failure is a `SwitchError`. */
export class Vswitchd {
  constructor(
    private readonly runDirectory: string,
    /** The bridge through which revalidation is prompted. Without it `revalidated` is as true, but slow. */
    private readonly bridge = "br-int",
    private readonly timeoutMs = TIMEOUT_MS,
  ) {}

  call(command: string, ...args: string[]): Promise<string> {
    return this.converse((peer) => ask(peer, command, ...args));
  }

  /**
   * Resolves once a round of revalidation that began after the call has ended. From then on, no cached datapath flow
   * stems from flows that were replaced before the call. Callers who come during a round share the next one.
   */
  readonly revalidated = shared(() => this.revalidate());

  /** `revalidator/wait` answers at the end of whichever round is under way, so only the second one counts. */
  private async revalidate(): Promise<void> {
    const channel = Channel.open(this.runDirectory, this.bridge, this.timeoutMs);
    // The main loop can miss the end of a round, and would then sleep on our answer until the end of the next.
    const nudge = setInterval(() => void orFailure(channel.request(BARRIER)), NUDGE_MS);
    try {
      await this.converse(async (peer) => {
        // The revalidators learn of a change in the next turn of the main loop. Each turn serves OpenFlow before
        // unixctl, so an answer from each, in the other order, shows that a turn has begun. A further round does too.
        await ask(peer, "version");
        const rounds = (await orFailure(channel.request(BARRIER))) instanceof SwitchError ? 3 : 2;
        try {
          for (let round = 0; round < rounds; round++) {
            // Any flow_mod starts a round. It is sent second, so that the round cannot end before the wait begins.
            await Promise.all([ask(peer, "revalidator/wait"), orFailure(channel.command(DELETE_NOTHING))]);
          }
        } catch (error) {
          if (!(error instanceof RpcRefused && error.message.includes("multiple udpifs"))) throw error;
          await outwaitRounds(peer);
        }
      });
    } finally {
      clearInterval(nudge);
      channel.close();
    }
  }

  /** A connection serves one request at a time, so each conversation has its own. */
  private async converse<T>(talk: (peer: RpcPeer) => Promise<T>): Promise<T> {
    const peer = new RpcPeer(net.connect({ path: findControlSocket(this.runDirectory) }));
    const giveUp = (): void => peer.close(new OvsdbError(`no answer within ${this.timeoutMs / 1000} s`));
    const timer = setTimeout(giveUp, this.timeoutMs);
    try {
      return await talk(peer);
    } catch (error) {
      if (!(error instanceof OvsdbError)) throw error;
      throw new SwitchError(`ovs-vswitchd: ${error.message.replace(/\s+/g, " ")}`);
    } finally {
      clearTimeout(timer);
      peer.close();
    }
  }
}

/** Without a pidfile it is the newest socket, since a daemon that was killed leaves its own behind. */
export function findControlSocket(runDirectory: string): string {
  const inside = (name: string): string => path.resolve(runDirectory, name);
  try {
    const names = readdirSync(runDirectory);
    const pid = names.includes("ovs-vswitchd.pid") ? readFileSync(inside("ovs-vswitchd.pid"), "utf8").trim() : "";
    const sockets = names.filter((name) => /^ovs-vswitchd\.(\d+\.)?ctl$/.test(name)).map(inside);
    const socket =
      sockets.find((name) => name.endsWith(`.${pid}.ctl`)) ??
      sockets.sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs)[0];
    if (socket !== undefined) return socket;
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    throw new SwitchError(`cannot find ovs-vswitchd: ${messageOf(error)}`);
  }
  throw new SwitchError(`ovs-vswitchd has no control socket in ${runDirectory}`);
}

function ask(peer: RpcPeer, command: string, ...args: string[]): Promise<string> {
  return peer.call(command, args, (result) => (typeof result === "string" ? result : ""));
}

/** Whether `upcall/show` tells of a daemon that `flow-restore-wait` holds back. It has no revalidators until then. */
export function awaitsFlows(report: string): boolean {
  return report.includes("dump duration") && !report.includes("(keys ");
}

/** With both a kernel and a userspace datapath, OVS cannot say when a round ends. This leaves ample time for two. */
async function outwaitRounds(peer: RpcPeer): Promise<void> {
  const report = await ask(peer, "upcall/show");
  if (awaitsFlows(report)) throw new SwitchError("ovs-vswitchd is held back by flow-restore-wait");
  const durations = Array.from(report.matchAll(/dump duration\s*: (\d+)ms/g), ([, ms]) => Number(ms));
  await pause(ROUND_INTERVAL_MS + 4 * Math.max(0, ...durations));
}

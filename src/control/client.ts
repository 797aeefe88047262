// A command's end of the status socket. It loads nothing heavy, since `wait-port` may be run for each port.
import { existsSync, watch } from "node:fs";
import net from "node:net";
import { dirname } from "node:path";
import split from "split2";
import { pause } from "../util/backoff.js";
import { codeOf, unlessSystemError } from "../util/errors.js";
import { Exit, Failure, isPrivate, socketIn, spareDirectoryOf } from "./protocol.js";
import type { AnswerTo, Reply } from "./protocol.js";
import type { Request } from "./requests.js";

/** However short the time-out, an agent that is there gets this long for its first answer. */
const FIRST_ANSWER_MS = 3000;
/** In case the folder cannot be watched: a user has only so many inotify instances. */
const LOOK_AGAIN_MS = 500;
const CROWDED_MS = 100;

/** Returns true when it has heard enough. */
type Listener<R extends Request> = (answer: AnswerTo<R>) => boolean;

type Ending = "satisfied" | "timed-out" | "gone";
/** Nobody listens, or somebody does but had no room for the connection. */
type Refusal = "absent" | "crowded";

export interface Followed<T> {
  readonly last: T;
  readonly ending: Ending;
}

export class Client {
  private readonly path: string;

  constructor(private readonly directory: string) {
    this.path = socketIn(directory);
  }

  async ask<R extends Request>(request: R, seconds = 10): Promise<AnswerTo<R>> {
    return (await this.follow(request, seconds, () => true, { awaitAgent: false })).last;
  }

  /**
   * Hears answers until the listener is satisfied or the time is up. With `awaitAgent`, that spans starts and
   * restarts of the agent. It rejects if there never was an answer. `over` hangs up.
   */
  async follow<R extends Request>(
    request: R,
    seconds: number,
    listener: Listener<R>,
    { awaitAgent = true, over }: { awaitAgent?: boolean; over?: AbortSignal } = {},
  ): Promise<Followed<AnswerTo<R>>> {
    const deadline = performance.now() + seconds * 1000;
    let last: AnswerTo<R> | undefined;
    for (let first = true; ; first = false) {
      // The watch begins before the attempt, or a socket that appears between the two would be missed.
      const arrival = first ? undefined : this.watchForAgent();
      try {
        const ending = await this.reach(request, deadline, (answer) => listener((last = answer)), over);
        const leftMs = deadline - performance.now();
        if (ending === "gone" && awaitAgent && leftMs > 0) {
          await arrival?.within(Math.min(leftMs, LOOK_AGAIN_MS));
          continue;
        }
        if (last !== undefined) return { last, ending };
        const what = ending === "gone" ? "is not running: nothing listens" : "does not answer";
        throw new Failure(Exit.notRunning, `The agent ${what} on ${this.path}.`);
      } finally {
        arrival?.stop();
      }
    }
  }

  /** One conversation, on whichever socket the agent has. */
  private async reach<R extends Request>(
    request: R,
    deadline: number,
    listener: Listener<R>,
    over?: AbortSignal,
  ): Promise<Ending> {
    const spare = spareDirectoryOf(this.directory);
    const giveUpAt = Math.max(deadline, performance.now() + FIRST_ANSWER_MS);
    while (performance.now() < giveUpAt && !over?.aborted) {
      let outcome = await this.converse(this.path, request, deadline, listener, over);
      if (outcome === "absent" && spare !== undefined && !over?.aborted && isPrivate(spare))
        outcome = await this.converse(socketIn(spare), request, deadline, listener, over);
      if (outcome !== "crowded") return outcome === "absent" ? "gone" : outcome;
      await pause(CROWDED_MS * (0.5 + Math.random()));
    }
    return "timed-out";
  }

  private converse<R extends Request>(
    path: string,
    request: R,
    deadline: number,
    listener: Listener<R>,
    over?: AbortSignal,
  ): Promise<Ending | Refusal> {
    return new Promise((resolve, reject) => {
      const socket = net.connect(path);
      let timer: NodeJS.Timeout | undefined;
      let ended = false;
      let ifClosed: Ending | Refusal = "absent";
      socket.on("connect", () => (ifClosed = "crowded"));
      const end = (outcome: Ending | Refusal | Error): void => {
        ended = true;
        clearTimeout(timer);
        over?.removeEventListener("abort", hangUp);
        socket.destroy();
        if (typeof outcome === "string") resolve(outcome);
        else reject(outcome);
      };
      const hangUp = (): void => end("gone");
      over?.addEventListener("abort", hangUp);
      const allow = (leastMs: number): void => {
        clearTimeout(timer);
        timer = setTimeout(end, Math.max(leastMs, deadline - performance.now()), "timed-out");
      };
      allow(FIRST_ANSWER_MS);
      socket.pipe(split(), { end: false }).on("data", (line: string) => {
        if (ended) return;
        ifClosed = "gone";
        const reply = JSON.parse(line) as Reply<AnswerTo<R>>;
        if ("error" in reply) end(new Failure(reply.exitCode, reply.error));
        else if (listener(reply.answer)) end("satisfied");
        else allow(0);
      });
      socket.on("error", (error) => {
        const denied = `Only the agent's own user may use ${path}. Try again with sudo.`;
        if (codeOf(error) === "EACCES") end(new Failure(Exit.no, denied));
        else end(codeOf(error) === "EAGAIN" ? "crowded" : ifClosed);
      });
      socket.on("close", () => end(ifClosed));
      socket.write(`${JSON.stringify(request)}\n`);
    });
  }

  /** systemd removes the folder with the agent, so this watches the nearest one that exists. */
  private watchForAgent(): { within(ms: number): Promise<void>; stop(): void } {
    let folder = this.directory;
    while (!existsSync(folder) && folder !== dirname(folder)) folder = dirname(folder);
    const over = new AbortController();
    const stop = (): void => over.abort();
    unlessSystemError(() => watch(folder, { signal: over.signal }, stop).on("error", stop));
    return { within: (ms) => pause(ms, over.signal), stop };
  }
}

// sd_notify. Node cannot send on a Unix datagram socket, so systemd-notify does, which needs NotifyAccess=all.
import { execa } from "execa";
import type { Log } from "../util/log.js";
import { messageOf } from "../util/errors.js";
import { oneLine } from "../util/one-line.js";
import { spawnSafely } from "../util/spawn.js";

/** Messages arrive in the order of the calls. Outside systemd they do nothing. No promise here is ever rejected. */
export class Notifier {
  /** How often `watchdog` must be called, with room to spare. Undefined if the unit has no watchdog. */
  readonly watchdogIntervalMs: number | undefined;
  private queue = Promise.resolve();
  /** The last message in the queue, as long as it has not left and later calls may add to it. */
  private waiting: Map<string, string> | undefined;
  private lastStatus: string | undefined;
  private failing = false;
  /** A READY that failed goes with the next message. Without it systemd would end the start, and the agent. */
  private owesReady = false;

  constructor(
    private readonly log: Log,
    private readonly env: NodeJS.ProcessEnv = process.env,
  ) {
    const microseconds = Number(env.WATCHDOG_USEC);
    const isOurs = env.WATCHDOG_PID === undefined || env.WATCHDOG_PID === String(process.pid);
    this.watchdogIntervalMs = isOurs && microseconds > 0 ? microseconds / 1000 / 4 : undefined;
  }

  /** Ends a start, or a reload. */
  ready(): Promise<void> {
    return this.send({ READY: "1" });
  }

  /** The line that `systemctl status` shows. Repeats cost nothing, and a burst sends only its last. */
  status(text: string): Promise<void> {
    if (text === this.lastStatus) return this.queue;
    this.lastStatus = text;
    return this.send({ STATUS: oneLine(text).slice(0, 500) });
  }

  watchdog(): Promise<void> {
    return this.send({ WATCHDOG: "1" });
  }

  /** To be followed by `ready`. */
  reloading(): Promise<void> {
    // systemd would not see a reload that begins and ends in one message.
    this.waiting = undefined;
    const sent = this.send({ RELOADING: "1", MONOTONIC_USEC: String(process.hrtime.bigint() / 1000n) });
    this.waiting = undefined;
    return sent;
  }

  private send(fields: Record<string, string>): Promise<void> {
    if (!this.env.NOTIFY_SOCKET) return this.queue;
    if (!this.waiting) {
      const message = (this.waiting = new Map<string, string>());
      this.queue = this.queue.then(() => this.deliver(message));
    }
    for (const [name, value] of Object.entries(fields)) this.waiting.set(name, value);
    return this.queue;
  }

  private async deliver(message: Map<string, string>): Promise<void> {
    if (this.waiting === message) this.waiting = undefined;
    if (this.owesReady && !message.has("RELOADING")) message.set("READY", "1");
    const args = [...message].map(([name, value]) => `${name}=${value}`);
    const failure = await this.tell(args).catch(messageOf);
    this.owesReady = failure !== undefined && message.has("READY");
    if (failure !== undefined) {
      this.lastStatus = undefined;
      if (!this.failing) this.log.warn(`Cannot notify systemd: ${failure}`);
    }
    this.failing = failure !== undefined;
  }

  /** Returns why it failed, if it did. */
  private async tell(args: readonly string[]): Promise<string | undefined> {
    // Never --no-block: systemd drops a message whose sender has exited before it is read.
    const { failed, stderr, shortMessage } = await spawnSafely(
      () => execa("systemd-notify", args, { cwd: "/", env: this.env, reject: false, timeout: 15_000 }),
      (reason) => new Error(reason),
    );
    return failed ? stderr || (shortMessage ?? "") : undefined;
  }
}

// use_syslog. Node cannot send on a Unix datagram socket, so one logger(1) does it for the whole run.
import { spawn } from "node:child_process";
import type { Writable } from "node:stream";
import { PYTHON_AGENT } from "../config/options.js";
import { messageOf } from "../util/errors.js";
import { spawnSafely } from "../util/spawn.js";

/** How much may wait in memory for a syslog daemon that has stalled. */
const MOST_UNREAD = 2 ** 20;
const START_AGAIN_MS = 10_000;
/** The tag is the Python agent's, which operators' rules match. logger's own --id needs a capability. */
const ARGUMENTS = ["--prio-prefix", "--socket-errors=on", "--size=8192", `--tag=${PYTHON_AGENT}[${process.pid}]`];

/** It never throws: it warns once, and tries again with a later line. */
export class Syslog {
  private input: Writable | undefined;
  private startedAt = -Infinity;
  private warned = false;

  constructor(
    private readonly facility: number,
    private readonly warn: (message: string) => void,
  ) {}

  /** `line` starts with its level, as `<6>`. Returns whether logger has taken it. */
  append(line: string): boolean {
    if (!this.input && performance.now() - this.startedAt >= START_AGAIN_MS) this.start();
    if (!this.input || this.input.writableLength >= MOST_UNREAD) return false;
    this.input.write(line.replace(/(?<=^<)\d/, (level) => String(this.facility * 8 + Number(level))));
    return true;
  }

  /** logger ends once it has sent the rest. */
  close(): void {
    this.warned = true;
    this.input?.end();
  }

  private start(): void {
    this.startedAt = performance.now();
    try {
      const child = spawnSafely(
        () => spawn("logger", ARGUMENTS, { cwd: "/", stdio: ["pipe", "ignore", "pipe"] }),
        (reason) => new Error(reason),
      );
      let said = "";
      child.stderr.setEncoding("utf8").on("data", (text: string) => (said = text.trim()));
      child.on("error", (error) => (said = error.message)).on("close", () => this.fail(said || "logger has ended"));
      // A broken pipe is told by `close`.
      this.input = child.stdin.on("error", () => undefined);
    } catch (error) {
      queueMicrotask(() => this.fail(messageOf(error)));
    }
  }

  private fail(reason: string): void {
    this.input = undefined;
    if (this.warned) return;
    this.warned = true;
    this.warn(`Cannot log to syslog: ${reason}`);
  }
}

import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { LOGS } from "./place.js";
import type { Env } from "./run.js";
import { type Patience, waitFor } from "./wait.js";

/** One daemon and its children, with a log that goes on across restarts. */
export class Service {
  readonly logFile: string;
  /** The exit code of the latest run, or the signal that ended it. */
  exited: Promise<number | string> = Promise.resolve(0);
  private child?: ChildProcess;
  private logStart = 0;

  constructor(
    readonly name: string,
    public command: readonly string[],
    public env: Env = {},
  ) {
    this.logFile = join(LOGS, `${name}.log`);
  }

  get pid(): number {
    if (!this.child?.pid) throw new Error(`${this.name} was never started`);
    return this.child.pid;
  }

  get running(): boolean {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  start(): this {
    if (this.running) throw new Error(`${this.name} is running already`);
    const log = openSync(this.logFile, "a");
    this.logStart = fstatSync(log).size;
    const [file, ...args] = this.command;
    const child = spawn(file!, args, {
      env: { ...process.env, ...this.env },
      stdio: ["ignore", log, log],
      detached: true,
    });
    closeSync(log);
    this.child = child;
    this.exited = new Promise((resolve) => child.on("exit", (code, signal) => resolve(code ?? signal!)));
    return this;
  }

  /** Signals the main process alone. */
  signal(signal: NodeJS.Signals): void {
    this.child?.kill(signal);
  }

  /** Signals the main process and its children, as SIGSTOP and SIGCONT need. */
  signalAll(signal: NodeJS.Signals): void {
    try {
      if (this.child) process.kill(-this.pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
  }

  /** Ends it as systemd would: the signal for the main process, then SIGKILL for whatever is left. */
  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<number | string> {
    this.signal(signal);
    const impatience = setTimeout(() => this.signalAll("SIGKILL"), 30_000);
    const outcome = await this.exited;
    clearTimeout(impatience);
    this.signalAll("SIGKILL");
    return outcome;
  }

  async kill(): Promise<void> {
    await this.stop("SIGKILL");
  }

  /** What the latest run has printed. */
  log(): string {
    return readFileSync(this.logFile).subarray(this.logStart).toString();
  }

  /** Like `waitFor`, but fails at once, with the end of the log, if the daemon exits. */
  until<T>(what: string, ask: () => T | Promise<T>, patience?: Patience) {
    return waitFor(
      `${what} (${this.logFile})`,
      async () => {
        const wasRunning = this.running;
        const answer = await ask();
        if (answer || wasRunning) return answer;
        throw new Error(`${this.name} exited with ${await this.exited} before ${what}:\n${this.log().slice(-2000)}`);
      },
      patience,
    );
  }

  waitLog(pattern: RegExp, patience?: Patience): Promise<RegExpExecArray> {
    return this.until(`a log line like ${pattern}`, () => pattern.exec(this.log()), patience);
  }

  /** Proportional memory and processor time of the daemon and its children. */
  usage(): { memoryMiB: number; cpuSeconds: number } {
    const usage = { memoryMiB: 0, cpuSeconds: 0 };
    for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
      try {
        const stat = readFileSync(`/proc/${pid}/stat`, "utf8")
          .replace(/^.*\) /s, "")
          .split(" ")
          .map(Number);
        if (stat[3] !== this.pid) continue;
        usage.cpuSeconds += stat.slice(11, 15).reduce((sum, ticks) => sum + ticks) / 100;
        usage.memoryMiB +=
          Number(/^Pss: +(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0) / 1024;
      } catch {
        // It ended while we were reading.
      }
    }
    return usage;
  }
}

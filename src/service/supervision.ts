// What systemd is told, and when.
import { describePhase } from "../agent/event-log.js";
import type { ObservedAgent } from "../agent/snapshot.js";
import type { Notifier } from "./notify.js";

const TICK_MS = 1000;
/** Every start holds for a moment, until the server has answered. */
const SETTLED_MS = 5000;
const STALLED_MS = 30_000;
/** Well within the unit's TimeoutStartSec, which would kill an agent that is only catching up. */
const LONGEST_START_MS = 180_000;

/** Time is counted in ticks, so that a step of the clock at boot changes nothing. */
export class Supervision {
  private readonly timers: NodeJS.Timeout[] = [];
  private ready = false;
  private runningMs = 0;
  /** What the start has been doing, and since when. */
  private stretch = { doing: "", sinceMs: 0 };

  constructor(
    private readonly agent: ObservedAgent,
    private readonly notifier: Pick<Notifier, keyof Notifier>,
  ) {}

  start(): void {
    const { watchdogIntervalMs } = this.notifier;
    this.agent.on("change", this.onChange);
    this.timers.push(setInterval(() => this.tick(), TICK_MS));
    if (watchdogIntervalMs !== undefined) this.timers.push(setInterval(() => this.feed(), watchdogIntervalMs));
  }

  stop(): void {
    this.agent.off("change", this.onChange);
    for (const timer of this.timers) clearInterval(timer);
  }

  /** READY also ends a start, so a reload during one is not announced. */
  reload(work: () => void): void {
    if (this.ready) void this.notifier.reloading();
    work();
    if (this.ready) void this.notifier.ready();
  }

  private readonly onChange = (): void => {
    if (this.agent.phase.name === "in-sync") this.becomeReady();
  };

  private tick(): void {
    this.runningMs += TICK_MS;
    this.tellStatus();
    if (this.ready) return;
    const { name, reason } = this.agent.phase;
    const doing = name === "syncing" ? reason : name;
    if (doing !== this.stretch.doing) this.stretch = { doing, sinceMs: this.runningMs };
    const patienceMs = { "in-sync": 0, holding: SETTLED_MS, "out-of-sync": STALLED_MS, syncing: STALLED_MS }[name];
    if (this.runningMs - this.stretch.sinceMs >= patienceMs || this.runningMs >= LONGEST_START_MS) this.becomeReady();
  }

  private becomeReady(): void {
    this.ready = true;
    this.agent.off("change", this.onChange);
    this.tellStatus();
    void this.notifier.ready();
  }

  private tellStatus(): void {
    const { phase, ports } = this.agent.snapshot();
    void this.notifier.status(describePhase(phase) + (phase.name === "in-sync" ? `, ports: ${ports.length}` : ""));
  }

  private feed(): void {
    if (this.agent.snapshot().live) void this.notifier.watchdog();
  }
}

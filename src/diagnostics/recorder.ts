// Keeps what an operator will ask about later: the history, the drops and the host's troubles. It only reads the agent.
import type { ObservedAgent } from "../agent/snapshot.js";
import type { Trouble } from "../control/shapes.js";
import { Counters } from "../ovs/openflow/counters.js";
import { pause, repeat } from "../util/backoff.js";
import { stackOf } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { shared } from "../util/shared.js";
import { DropWatch } from "./drops.js";
import { History } from "./history.js";
import { StateFolder } from "./state-folder.js";
import { findTroubles } from "./troubles.js";

const LOOK_EVERY_MS = 10_000;
const SAVE_EVERY_MS = 60_000;
/** A disk that hangs must not keep a restart waiting. */
const LAST_WRITE_MS = 500;
/** A dead underlay takes the route to every peer at once. */
const MOST_LOGGED = 10;

export class Recorder {
  /** The agent must log through this, since the log's events are what is recorded. */
  readonly log: Log;
  /** Absent until the agent holds the lock, so that a second agent writes to no file of the first one's. */
  drops: DropWatch | undefined;
  troubles: readonly Trouble[] = [];
  readonly refreshTroubles = shared(() => this.lookForTroubles());
  private readonly folder: StateFolder;
  private readonly history: History;
  private readonly stopping = new AbortController();
  private agent: ObservedAgent | undefined;

  constructor(stateDirectory: string, log: Log) {
    this.folder = new StateFolder(stateDirectory, log);
    this.history = new History(this.folder);
    const at =
      (level: keyof Log): Log[typeof level] =>
      (message, event) => {
        log[level](message, event);
        if (event?.event === "packet-dropped") this.drops?.sample(event);
        if (!event || level === "debug") return;
        this.history.add(message, event);
        if (this.agent) void this.safely(this.history.flush);
      };
    this.log = { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
  }

  start(agent: ObservedAgent): void {
    const { ovsRunDirectory, bridges } = agent.snapshot().settings;
    const drops = new DropWatch(agent, new Counters(ovsRunDirectory, bridges.integration), this.folder);
    [this.agent, this.drops] = [agent, drops];
    void this.safely(() => drops.load(), this.history.flush);
    const { signal } = this.stopping;
    void repeat(LOOK_EVERY_MS, signal, () => this.safely(drops.refresh, this.refreshTroubles, this.history.flush));
    void repeat(SAVE_EVERY_MS, signal, () => this.safely(() => drops.save()));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    const { drops } = this;
    if (drops) await Promise.race([this.safely(this.history.flush, () => drops.save()), pause(LAST_WRITE_MS)]);
  }

  /** No error here is a reason to stop wiring ports. */
  private async safely(...jobs: readonly (() => Promise<void>)[]): Promise<void> {
    const complain = (error: unknown): void =>
      this.log.error(`The diagnostics met an unexpected error. ${stackOf(error)}`);
    await Promise.all(jobs.map((job) => job().catch(complain)));
  }

  private async lookForTroubles(): Promise<void> {
    if (!this.agent) return;
    const [before, now] = [this.troubles, await findTroubles(this.agent.snapshot())];
    const only = (some: readonly Trouble[], others: readonly Trouble[]): Trouble[] => {
      const reasons = new Set(others.map(({ reason }) => reason));
      return some.filter(({ reason }) => !reasons.has(reason)).slice(0, MOST_LOGGED);
    };
    this.troubles = now;
    for (const each of only(before, now))
      this.log.info(`No longer so: ${each.reason}`, { event: "trouble-over", ...each });
    for (const each of only(now, before))
      this.log.warn(`Packets are lost: ${each.reason}`, { event: "trouble", ...each });
  }
}

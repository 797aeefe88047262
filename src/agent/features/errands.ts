import { Backoff, pause } from "../../util/backoff.js";
import { Loop } from "../loop.js";
import { Rests } from "../rests.js";
import type { World } from "../world.js";

/** About as often as the mirror looks for pushes that the server never sent. */
const RECHECK_MS = 600_000;

/** A feature's talk with the server, in a loop of its own so that a slow server never delays the switch. */
export class Errands {
  readonly rests: Rests;
  private readonly loop: Loop;
  private readonly stopping = new AbortController();
  private started = false;

  /** `doubt` is called whenever pushes may have been missed. */
  constructor(
    { link, log }: World,
    job: string,
    step: () => Promise<void>,
    private readonly doubt: () => void,
  ) {
    const pass = (): Promise<void> => (link.state.kind === "ready" ? step() : Promise.resolve());
    this.loop = new Loop(job, pass, new Backoff(500, 10_000), log);
    this.rests = new Rests(job, log, () => this.loop.wake());
    link.on("state", () => this.loop.wake());
    link.on("ready", () => {
      doubt();
      this.rests.clear();
      this.loop.hurry();
    });
  }

  /** Nothing runs before the first call. */
  wake(): void {
    this.loop.wake();
    if (this.started) return;
    this.started = true;
    void this.loop.run(this.stopping.signal, () => undefined);
    void this.recheck();
  }

  stop(): void {
    this.stopping.abort();
  }

  private async recheck(): Promise<void> {
    const { signal } = this.stopping;
    for (;;) {
      await pause(RECHECK_MS * (0.75 + Math.random() / 2), signal);
      if (signal.aborted) return;
      this.doubt();
      this.loop.wake();
    }
  }
}

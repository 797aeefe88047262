// What each host says of itself, heard on its status socket as `holdfast status --wait` hears it.
import { Client } from "../../src/control/client.js";
import { Failure } from "../../src/control/protocol.js";
import type { Status } from "../../src/control/shapes.js";
import * as lab from "../lab/index.js";

/** The agent tells each change at once. Asking anew this often also finds a change that it did not announce. */
const ASK_AGAIN_SECONDS = 1;
const RECONNECT_MS = 50;

export class Phases {
  samples = 0;
  samplesInSync = 0;
  /** The latest word, for a failure's message. */
  said = "nothing";
  /** By `Date.now()`, as the probes are. */
  private readonly turns: { at: number; inSync: boolean }[] = [];
  private listening = true;

  constructor(private readonly host: lab.Host) {
    const ended = this.listen();
    lab.onTidy(() => {
      this.listening = false;
      return ended;
    });
  }

  saidInSync(at: number): boolean {
    return this.turns.findLast((turn) => turn.at <= at)?.inSync ?? false;
  }

  private async listen(): Promise<void> {
    const client = new Client(this.host.runtimeDir);
    const hear = ({ phase, reason }: Status): boolean => {
      this.samples++;
      if (phase === "in-sync") this.samplesInSync++;
      this.record(phase === "in-sync", reason === null ? phase : `${phase}: ${reason}`);
      return !this.listening;
    };
    while (this.listening) {
      try {
        const { ending } = await client.follow({ ask: "watch-status" }, ASK_AGAIN_SECONDS, hear, { awaitAgent: false });
        if (ending !== "gone") continue;
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
      }
      this.record(false, "nothing");
      await lab.sleep(RECONNECT_MS);
    }
  }

  private record(inSync: boolean, said: string): void {
    this.said = said;
    if (inSync !== this.turns.at(-1)?.inSync) this.turns.push({ at: Date.now(), inSync });
  }
}

// Times what a guest waits for: from its plug to its mark, and from a change on the server to the flows for it.
import type { LocalPort } from "../ports/port-table.js";
import { publishTiming, secondsSince } from "../util/timings.js";

export class Stopwatch {
  /** Null once the port has been timed. */
  private readonly plugged = new WeakMap<LocalPort, number | null>();
  /** The first change that no pass has seen, and the first that the passes under way have yet to install. */
  private unseen: number | undefined;
  private installing: number | undefined;

  portsChanged(ports: readonly LocalPort[]): void {
    for (const port of ports)
      if (!port.state.adopted && !this.plugged.has(port)) this.plugged.set(port, performance.now());
  }

  serverChanged(): void {
    this.unseen ??= performance.now();
  }

  beforePass(): void {
    this.installing ??= this.unseen;
    this.unseen = undefined;
  }

  afterPass(dirty: readonly LocalPort[], inStep: boolean): void {
    for (const port of dirty) {
      const since = this.plugged.get(port);
      if (typeof since !== "number" || port.state.stage !== "installed") continue;
      publishTiming({ of: "plug", seconds: secondsSince(since) });
      this.plugged.set(port, null);
    }
    if (!inStep || this.installing === undefined) return;
    publishTiming({ of: "change", seconds: secondsSince(this.installing) });
    this.installing = undefined;
  }
}

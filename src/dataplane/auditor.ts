// Finds what somebody else has changed in the flows. An audit reads a whole bridge, so it runs beside the reconciler,
// where it keeps no new port waiting. The reconciler's next pass makes the repair.
import type { Log } from "../util/log.js";
import type { Bridge } from "./bridge.js";

/** Somebody who keeps writing to a bridge causes one audit a second. */
const INTERVAL_MS = 1000;

export class Auditor {
  /** The bridges whose audits a resync is waiting for. */
  private readonly owed = new Set<Bridge>();
  private auditing = false;
  private notBefore = 0;

  constructor(
    private readonly log: Log,
    private readonly bridges: ReadonlyMap<string, Bridge>,
    private readonly wake: (afterMs?: number) => void,
  ) {}

  get owing(): boolean {
    return this.auditing || this.owed.size > 0;
  }

  get suspects(): Bridge[] {
    return [...this.bridges.values()].filter(({ suspect, known }) => suspect && known);
  }

  invalidate(): void {
    for (const bridge of this.bridges.values()) {
      bridge.suspect = true;
      this.owed.add(bridge);
    }
  }

  /** Returns whether it has audited a bridge, or has found that a resync need not wait for one. */
  async step(): Promise<boolean> {
    // A bridge that has been installed again has nothing left to find.
    const cleared = [...this.owed].filter(({ suspect }) => !suspect);
    for (const bridge of cleared) this.owed.delete(bridge);
    const [{ suspects }, waitMs] = [this, this.notBefore - performance.now()];
    if (suspects.length > 0 && waitMs > 0) this.wake(waitMs);
    if (suspects.length === 0 || waitMs > 0) return cleared.length > 0;
    for (const bridge of suspects) await this.audit(bridge);
    this.notBefore = performance.now() + INTERVAL_MS;
    return true;
  }

  private async audit(bridge: Bridge): Promise<void> {
    const before = bridge.foreignFlows;
    const owed = (this.auditing = this.owed.delete(bridge));
    try {
      await bridge.audit();
    } catch (error) {
      if (owed) this.owed.add(bridge);
      throw error;
    } finally {
      this.auditing = false;
    }
    const { name, foreignFlows: flows } = bridge;
    const event = { event: "foreign-flows", bridge: name, flows } as const;
    if (flows > before)
      this.log.warn(`${name} has ${flows} flows that are not holdfast's. They stay until holdfast restarts`, event);
  }
}

// Finds what somebody else has changed in the flows. An audit reads a whole bridge, so it runs beside the reconciler,
// where it keeps no new port waiting. The repair is the reconciler's next pass.
import type { Bridge } from "./bridge.js";
import { findPythonAgent } from "./preflight.js";
import type { World } from "./world.js";

/** Somebody who keeps writing to a bridge gets one audit a second. */
const INTERVAL_MS = 1000;

export class Auditor {
  /** Those that a resync is waiting for. */
  private readonly owed = new Set<Bridge>();
  private auditing = false;
  private notBefore = 0;

  constructor(
    private readonly world: World,
    private readonly bridges: ReadonlyMap<string, Bridge>,
    private readonly wake: (afterMs?: number) => void,
  ) {}

  get owing(): boolean {
    return this.auditing || this.owed.size > 0;
  }

  doubt(): void {
    for (const bridge of this.bridges.values()) {
      bridge.suspect = true;
      this.owed.add(bridge);
    }
  }

  /** Returns whether it has audited a bridge, or found that a resync need not wait for one. */
  async step(): Promise<boolean> {
    const { settings, machine } = this.world;
    // A bridge that was installed anew has nothing left to find.
    const cleared = [...this.owed].filter(({ suspect }) => !suspect);
    for (const bridge of cleared) this.owed.delete(bridge);
    const suspects = [...this.bridges.values()].filter(({ suspect, known }) => suspect && known);
    if (suspects.length === 0) return cleared.length > 0;
    // Two agents would repair each other's flows for ever.
    const rival = findPythonAgent(settings, machine);
    if (rival) throw rival;
    if (performance.now() < this.notBefore) {
      this.wake(this.notBefore - performance.now());
      return cleared.length > 0;
    }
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
    const { name, foreignFlows } = bridge;
    if (foreignFlows > before)
      this.world.log.warn(`${name} has ${foreignFlows} flows that are not holdfast's. They stay until it restarts`);
  }
}

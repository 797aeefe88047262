// The flows of all bridges: installing what is desired, and noticing when somebody else has changed it.
import { setImmediate } from "node:timers/promises";
import type { Host } from "../model/host.js";
import type { LocalVlans } from "../model/local-vlans.js";
import { VLAN_ID_BITS } from "../openflow/flow.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { isStructural } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import type { Part } from "../pipeline/part.js";
import { Reg } from "../pipeline/tables.js";
import { Bridge, OwnerRejected } from "./bridge.js";
import { findPythonAgent } from "./preflight.js";
import type { World } from "./world.js";

/** An audit reads a whole bridge, so somebody who keeps writing to it gets one a second. */
const AUDIT_INTERVAL_MS = 1000;
/** A few tens of milliseconds' worth. */
const COMPILATIONS_PER_TURN = 300;

export interface FlowsEvents {
  readonly wake: (afterMs?: number) => void;
  readonly up: () => void;
  readonly down: (bridge: string) => void;
  readonly repaired: (what: string) => void;
}

export class Flows {
  readonly desired = new Desired();
  /** In the order that they are written. */
  readonly bridges = new Map<string, Bridge>();
  readonly integration: Bridge;
  private auditAfter = 0;
  /** How many flows an audit has found wrong on each bridge that is yet to be installed again. */
  private readonly damage = new Map<Bridge, number>();

  constructor(
    private readonly world: World,
    private readonly events: FlowsEvents,
  ) {
    for (const name of bridgeNames(world.settings)) {
      const down = (reason: string): void => {
        world.log.warn(`Lost a bridge: ${reason}`);
        events.down(name);
      };
      this.bridges.set(name, new Bridge(name, this.desired.bridge(name), world, { ...events, down }));
    }
    this.integration = this.bridges.get(world.settings.bridges.integration) as Bridge;
  }

  /** Heartbeats and keep-alives get their turn while a whole host is compiled. */
  async compile(parts: readonly Part[]): Promise<void> {
    const steps = this.desired.updateInSteps(parts);
    for (let done = 1; !steps.next().done; done++) if (done % COMPILATIONS_PER_TURN === 0) await setImmediate();
  }

  /** Returns false if the switch refused an owner's flow. That owner is set aside then, and the rest are still due. */
  async install(): Promise<boolean> {
    try {
      for (const bridge of this.bridges.values()) {
        if (!bridge.watch.connected || !bridge.hasWork) continue;
        await bridge.install();
        const damage = this.damage.get(bridge);
        if (this.damage.delete(bridge)) this.events.repaired(`${damage ?? 0} flows on ${bridge.name}`);
      }
    } catch (error) {
      if (!(error instanceof OwnerRejected) || isStructural(error.owner)) throw error;
      this.desired.reject(error.owner, error.message);
      return false;
    }
    this.desired.confirm();
    return true;
  }

  /** A local VLAN that is given out again carries nothing over, even from an agent that was killed. */
  async clean(newVlans: Set<number>): Promise<void> {
    for (const localVlan of newVlans) {
      if (this.world.settings.firewall.driver === "openvswitch") await this.integration.watch.flushZone(localVlan);
      this.forget(localVlan);
      newVlans.delete(localVlan);
    }
  }

  /** Frees the local VLANs of networks that have left, once no bridge has their flows. */
  release(localVlans: LocalVlans, { view, networks }: Host): void {
    const bridges = [...this.bridges.values()].filter(({ name }) => view.bridges.has(name));
    if (!bridges.every(({ inStep }) => inStep)) return;
    for (const freed of localVlans.release(new Set(networks.map(({ localVlan }) => localVlan)))) this.forget(freed);
  }

  async audit(): Promise<void> {
    const { settings, machine, log } = this.world;
    const suspects = [...this.bridges.values()].filter(({ suspect, inStep }) => suspect && inStep);
    if (suspects.length === 0) return;
    // Two agents would repair each other's flows for ever.
    const rival = findPythonAgent(settings, machine);
    if (rival) throw rival;
    if (Date.now() < this.auditAfter) {
      this.events.wake(this.auditAfter - Date.now());
      return;
    }
    for (const bridge of suspects) {
      const known = bridge.foreignFlows;
      const damage = await bridge.audit();
      if (bridge.foreignFlows > known)
        log.warn(
          `${bridge.name} has ${bridge.foreignFlows} flows that are not holdfast's. They stay until it restarts`,
        );
      // The repair is left to the next pass, which first makes the meters that the flows name.
      if (damage > 0) this.damage.set(bridge, damage);
    }
    this.auditAfter = Date.now() + AUDIT_INTERVAL_MS;
    this.events.wake();
  }

  private forget(localVlan: number): void {
    this.integration.forgetLearned({ [Reg.localVlan]: localVlan });
    this.bridges
      .get(this.world.settings.bridges.tunnel)
      ?.forgetLearned({ vlan_tci: { value: localVlan, mask: VLAN_ID_BITS } });
  }
}

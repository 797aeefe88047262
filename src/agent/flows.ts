// The flows of all bridges: compiling and installing what is desired.
import type { Host } from "../model/host.js";
import type { LocalVlans } from "../model/local-vlans.js";
import { VLAN_ID_BITS } from "../openflow/flow.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { isStructural } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import type { Part } from "../pipeline/part.js";
import { Reg } from "../pipeline/tables.js";
import { nextTurn } from "../util/turns.js";
import { Bridge, OwnerRejected } from "./bridge.js";
import type { World } from "./world.js";

/** A few tens of milliseconds' worth. */
const COMPILATIONS_PER_TURN = 100;

export interface FlowsEvents {
  readonly wake: () => void;
  readonly up: () => void;
  /** The bridge's flows are gone, or packets do not meet them. */
  readonly down: (bridge: string) => void;
  readonly repaired: (what: string) => void;
}

export class Flows {
  readonly desired = new Desired();
  /** In the order that they are written. */
  readonly bridges = new Map<string, Bridge>();
  readonly integration: Bridge;

  constructor(
    private readonly world: World,
    private readonly events: FlowsEvents,
  ) {
    for (const name of bridgeNames(world.settings)) {
      const down = (reason: string): void => {
        // A bridge also hangs up when it is claimed.
        world.log[this.bridges.get(name)?.swapped ? "warn" : "debug"](`Lost a bridge: ${reason}`);
        events.down(name);
      };
      const bypassed = (): void => events.down(name);
      this.bridges.set(name, new Bridge(name, this.desired.bridge(name), world, { ...events, down, bypassed }));
    }
    this.integration = this.bridges.get(world.settings.bridges.integration) as Bridge;
  }

  /** Heartbeats and keep-alives get their turn while a whole host is compiled. */
  async compile(parts: readonly Part[]): Promise<void> {
    const steps = this.desired.updateInSteps(parts);
    for (let done = 1; !steps.next().done; done++) if (done % COMPILATIONS_PER_TURN === 0) await nextTurn();
  }

  /** Returns false if the switch refused an owner's flow. That owner is set aside then, and the rest are still due. */
  async install(): Promise<boolean> {
    try {
      for (const bridge of this.bridges.values()) {
        if (!bridge.watch.connected || !bridge.hasWork) continue;
        await bridge.install();
        // An audit may have ended during the bundle, and then its repair is still to come.
        if (bridge.damage === 0 || !bridge.known) continue;
        this.events.repaired(`${bridge.damage} flows on ${bridge.name}`);
        bridge.damage = 0;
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

  private forget(localVlan: number): void {
    this.integration.forgetLearned({ [Reg.localVlan]: localVlan });
    this.bridges
      .get(this.world.settings.bridges.tunnel)
      ?.forgetLearned({ vlan_tci: { value: localVlan, mask: VLAN_ID_BITS } });
  }
}

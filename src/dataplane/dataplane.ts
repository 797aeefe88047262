// The only writer to the switch: its bridges, rows, meters and flows. The reconciler calls its steps in order.
import type { Host } from "../model/host.js";
import { VLAN_ID_BITS } from "../ovs/openflow/flow.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import type { Write } from "../pipeline/contribution.js";
import { Desired } from "../pipeline/desired.js";
import type { FlowSet } from "../pipeline/flow-set.js";
import { Reg } from "../pipeline/tables.js";
import type { LocalVlans } from "../ports/local-vlans.js";
import { nextTurn } from "../util/turns.js";
import { Bridge, OwnerRejected, type BridgeEvents } from "./bridge.js";
import { BridgeSetup } from "./bridge-setup.js";
import { MeterTable } from "./meter-table.js";
import { RestoreWait, type WaitEvents } from "./restore-wait.js";
import { RowWriter } from "./row-writer.js";
import type { SwitchContext } from "./switch.js";

/** This many take about ten milliseconds. */
const COMPILATIONS_PER_TURN = 40;

export class Dataplane {
  readonly desired = new Desired();
  /** In the order in which they are written. */
  readonly bridges = new Map<string, Bridge>();
  readonly integration: Bridge;
  readonly rows: RowWriter;
  readonly setup: BridgeSetup;
  readonly meters: MeterTable;
  readonly restoreWait: RestoreWait;
  /** How often somebody else's change has been undone. */
  repairs = 0;

  constructor(
    private readonly context: SwitchContext,
    events: BridgeEvents & WaitEvents,
  ) {
    const { settings, log, sw } = context;
    for (const name of bridgeNames(settings))
      this.bridges.set(name, new Bridge(name, this.desired.bridge(name), context, events));
    this.integration = this.bridges.get(settings.bridges.integration) as Bridge;
    this.rows = new RowWriter(sw.ovsdb, (what) => this.repaired(what));
    this.setup = new BridgeSetup(context, this.rows, this.bridges);
    this.restoreWait = new RestoreWait(context, this.bridges, this.integration, events);
    const isWaiting = (): Promise<boolean> => this.restoreWait.isWaiting();
    this.meters = new MeterTable(sw.meters, log, isWaiting, (count) => {
      // A controller action keeps the datapath's number for its meter, which another meter may have now.
      this.integration.invalidate();
      this.repaired(`${count} meters on ${this.integration.name}`);
    });
  }

  /** Whether this run has replaced its predecessor's flows on br-int. */
  get started(): boolean {
    return this.integration.swapped;
  }

  /** Lets heartbeats and keep-alives run while a whole host is compiled. */
  async compile(flowSets: readonly FlowSet[], into = this.desired): Promise<void> {
    const steps = into.updateInSteps(flowSets);
    for (let done = 1; !steps.next().done; done++) if (done % COMPILATIONS_PER_TURN === 0) await nextTurn();
  }

  /** Returns false if the switch has refused one owner's flow. That owner is then quarantined, and the rest are due. */
  async install(): Promise<boolean> {
    try {
      for (const bridge of this.bridges.values()) {
        if (!bridge.watch.connected || !bridge.hasWork) continue;
        await bridge.install();
        // An audit may have ended during the bundle, and then its repair is still to come.
        if (bridge.damage === 0 || !bridge.known) continue;
        this.repaired(`${bridge.damage} flows on ${bridge.name}`);
        bridge.damage = 0;
      }
    } catch (error) {
      if (!(error instanceof OwnerRejected) || this.desired.ownerNamed(error.owner)?.neededBy === "all") throw error;
      this.desired.reject(error.owner, error.message);
      return false;
    }
    this.desired.confirm();
    return true;
  }

  async writeLateRows(writes: readonly Write[]): Promise<void> {
    const due = writes.filter(({ retires }) => !retires || this.bridges.get(retires.bridge)?.inStep);
    // Until ovs-vswitchd has removed a port, the bridge could learn another MAC behind it.
    const refused = await this.rows.write("late rows", due, { wait: due.some(({ retires }) => retires) });
    for (const { owner, retires } of due) {
      if (retires?.ofport !== undefined && !refused.has(owner))
        this.bridges.get(retires.bridge)?.forgetLearned({}, retires.ofport);
    }
  }

  /** A local VLAN that is given out again must carry no connection or learned MAC over, even after a crash. */
  async cleanVlans(newVlans: Set<number>): Promise<void> {
    for (const localVlan of newVlans) {
      if (this.context.settings.firewall.driver !== "noop") await this.integration.watch.flushZone(localVlan);
      this.forgetVlan(localVlan);
      newVlans.delete(localVlan);
    }
  }

  /** Frees the local VLANs of networks that have left, once no bridge has their flows. */
  releaseVlans(vlans: LocalVlans, { view, networks }: Host): void {
    const bridges = [...this.bridges.values()].filter(({ name }) => view.bridges.has(name));
    if (!bridges.every(({ inStep }) => inStep)) return;
    for (const freed of vlans.release(new Set(networks.map(({ localVlan }) => localVlan)))) this.forgetVlan(freed);
  }

  private forgetVlan(localVlan: number): void {
    this.integration.forgetLearned({ [Reg.localVlan]: localVlan });
    this.bridges
      .get(this.context.settings.bridges.tunnel)
      ?.forgetLearned({ vlan_tci: { value: localVlan, mask: VLAN_ID_BITS } });
  }

  private repaired(what: string): void {
    this.repairs++;
    this.context.log.warn(`Repaired ${what}, which somebody else had changed`, { event: "repaired", what });
  }
}

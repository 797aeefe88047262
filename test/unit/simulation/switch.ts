// The switch in memory, with what only a test needs: a daemon that can stop, and one event after every write.
import { EventEmitter } from "node:events";
import { MemorySwitch } from "../../../src/dataplane/memory/switch.js";
import type { PortRow, RowChange, SwitchView } from "../../../src/model/switch.js";
import type { DumpedFlow } from "../../../src/ovs/openflow/dump.js";

export const EMPTY: SwitchView = {
  datapathTypes: [],
  ifaceTypes: [],
  otherConfig: {},
  managers: ["ptcp:6640:127.0.0.1"],
  bridges: new Map(),
  qos: new Map(),
  queues: new Map(),
};

export class SimulatedSwitch extends MemorySwitch {
  running = true;
  private readonly silent = new Set<string>();
  readonly writes = new EventEmitter<{ written: []; call: [] }>();

  constructor(view = EMPTY) {
    super(view);
  }

  /** The same rows, on a switch that has never had a flow. */
  copyRows(): SimulatedSwitch {
    return new SimulatedSwitch(this.view);
  }

  flows(bridge: string): Map<string, DumpedFlow> {
    return this.tablesOf(bridge).flows;
  }

  ports(bridge = "br-int"): PortRow[] {
    return [...(this.view.bridges.get(bridge)?.ports.values() ?? [])];
  }

  setRunning(running: boolean): void {
    this.running = running;
    for (const bridge of this.view.bridges.keys()) this.flows(bridge).clear();
    this.meters.clear();
    this.emit("rows", [], this.view);
  }

  /** The bridge keeps its flows, but the agent loses its connection to it. */
  hangUp(bridge: string): void {
    this.silent.add(bridge);
    this.emit("rows", [], this.view);
  }

  override bundle(bridge: string, lines: readonly string[]): void {
    super.bundle(bridge, lines);
    this.writes.emit("written");
  }

  override transact(changes: readonly RowChange[]): boolean {
    const done = super.transact(changes);
    this.writes.emit("written");
    return done;
  }

  protected override answers(bridge: string): boolean {
    return this.running && !this.silent.has(bridge) && super.answers(bridge);
  }
}

// The switch in memory, with what only a test needs: a daemon that can stop, and one event after every write.
import { EventEmitter } from "node:events";
import { MemorySwitch } from "../../../src/dataplane/memory/switch.js";
import type { Switch } from "../../../src/dataplane/switch.js";
import type { PortRow, SwitchChange, SwitchView } from "../../../src/model/switch.js";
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
  /** Whether the daemon started with flow-restore-wait set, and it has been set ever since. */
  waiting = false;
  private readonly silent = new Set<string>();
  readonly writes = new EventEmitter<{ written: []; call: []; resumed: [] }>();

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

  get waitIsSet(): boolean {
    return this.view.otherConfig["flow-restore-wait"]?.toLowerCase() === "true";
  }

  setRunning(running: boolean): void {
    this.running = running;
    this.waiting = running && this.waitIsSet;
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

  override transact(changes: readonly SwitchChange[]): boolean {
    const done = super.transact(changes);
    if (this.waiting && !this.waitIsSet) this.resume();
    this.writes.emit("written");
    return done;
  }

  override connect(): Switch {
    const clients = super.connect();
    const report = () => `system@ovs-system:\n  dump duration : 1ms\n${this.waiting ? "" : "  4: (keys 0)\n"}`;
    const call: Switch["vswitchd"]["call"] = async (command, ...args) =>
      command === "upcall/show" ? report() : clients.vswitchd.call(command, ...args);
    return { ...clients, vswitchd: { ...clients.vswitchd, call } };
  }

  /** The bridges are given their controllers only now, and a primary one flushes its bridge. */
  private resume(): void {
    this.waiting = false;
    for (const { name, controllers } of this.view.bridges.values())
      if (controllers.some(({ type }) => type !== "service")) this.tablesOf(name).deleteAll();
    this.writes.emit("resumed");
  }

  protected override answers(bridge: string): boolean {
    return this.running && !this.silent.has(bridge) && super.answers(bridge);
  }
}

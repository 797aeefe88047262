// Open vSwitch in memory: rows, flows and meters. It forwards no packet. `plan` runs the agent on a copy of the real
// switch, and the simulation on one that outlives each agent.
import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { Meter, MeterChange } from "../../model/meter.js";
import type { RowChange, SwitchChange, SwitchView } from "../../model/switch.js";
import { placeOf, type DumpedFlow } from "../../ovs/openflow/dump.js";
import { FlowRejected } from "../../ovs/openflow/errors.js";
import type { WatchEvents } from "../../ovs/openflow/watch.js";
import type { FlowEvent } from "../../ovs/openflow/messages.js";
import type { OvsdbEvents } from "../../ovs/ovsdb/ovsdb.js";
import type { Switch, Watch } from "../switch.js";
import { FlowTables, meterOf, placeOfKey, readFlow } from "./flows.js";
import { transact } from "./rows.js";
import type { PacketEvents } from "../../ovs/openflow/packets.js";

interface MemoryEvents {
  /** `before` is the view that the changes refer to. */
  rows: [changes: readonly RowChange[], before: SwitchView];
  flow: [bridge: string, event: FlowEvent];
  meter: [change: MeterChange];
}

/** The real switch never answers within the call. */
const later = <T>(work: () => T): Promise<T> => Promise.resolve().then(work);
const ignore = (): void => undefined;
const nothing = (): Promise<void> => Promise.resolve();

export class MemorySwitch extends EventEmitter<MemoryEvents> {
  private readonly tables = new Map<string, FlowTables>();

  constructor(
    public view: SwitchView,
    readonly meters = new Map<number, Meter | undefined>(),
  ) {
    super();
    this.setMaxListeners(0);
  }

  tablesOf(bridge: string): FlowTables {
    const tables = this.tables.get(bridge) ?? new FlowTables((event) => this.emit("flow", bridge, event));
    this.tables.set(bridge, tables);
    return tables;
  }

  flowsOn(bridge: string): DumpedFlow[] {
    return [...this.tablesOf(bridge).flows.values()];
  }

  transact(changes: readonly SwitchChange[]): boolean {
    if (changes.length === 0) return true;
    const [before, after] = [this.view, transact(this.view, changes, randomUUID)];
    if (after === undefined) return false;
    this.view = after;
    for (const [name, old] of before.bridges) {
      const now = after.bridges.get(name);
      // Open vSwitch flushes a bridge that has no controller when it gains one, or changes its fail mode.
      const claimed = old.controllers.length === 0 && (now?.controllers.length !== 0 || now.failMode !== old.failMode);
      if (claimed || !now) this.tablesOf(name).deleteAll();
    }
    const owned = changes.filter((change) => change.kind !== "edit-switch");
    this.emit("rows", owned, before);
    return true;
  }

  bundle(bridge: string, lines: readonly string[]): void {
    const bad = lines.findIndex((line) => meterOf(line) !== undefined && !this.meters.has(meterOf(line) ?? 0));
    if (bad >= 0) throw new FlowRejected(`${bridge}: the switch refused a flow: OFPMMFC_INVALID_METER`, bad);
    for (const line of lines) this.tablesOf(bridge).apply(line);
  }

  changeMeter(change: MeterChange): void {
    if (change.kind === "delete") {
      this.meters.delete(change.id);
      for (const tables of this.tables.values()) tables.deleteAll(({ actions }) => meterOf(actions) === change.id);
    } else this.meters.set(change.id, change.meter);
    this.emit("meter", change);
  }

  /** The clients of one agent. */
  connect(): Switch {
    const call = (command: string, bridge = ""): Promise<string> =>
      later(() => (command === "ofproto/trace" ? this.tablesOf(bridge).traceEntry() : ""));
    const apply = (changes: readonly MeterChange[]): Promise<Map<number, string>> =>
      later(() => changes.forEach((change) => this.changeMeter(change))).then(() => new Map());
    return {
      ovsdb: this.ovsdb(),
      ofctl: this.ofctl(),
      vswitchd: { call, revalidated: nothing },
      meters: { dump: () => later(() => new Map(this.meters)), apply },
      packets: Object.assign(new EventEmitter<PacketEvents>(), { start: ignore, stop: ignore, send: nothing }),
      watch: (bridge) => this.watch(bridge),
    };
  }

  protected answers(bridge: string): boolean {
    return this.view.bridges.has(bridge);
  }

  private ovsdb(): Switch["ovsdb"] {
    const follow = (): unknown => ovsdb.emit("change", (ovsdb.view = this.view));
    const ovsdb = Object.assign(new EventEmitter<OvsdbEvents>(), {
      view: this.view,
      state: { connected: true },
      start: () => void this.on("rows", follow),
      stop: () => void this.off("rows", follow),
      lock: () => later(() => true),
      apply: (changes: readonly SwitchChange[]) => later(() => this.transact(changes)),
      catchUp: nothing,
    });
    return ovsdb;
  }

  private ofctl(): Switch["ofctl"] {
    return {
      bundle: (bridge, lines) => later(() => this.bundle(bridge, lines)),
      dump: (bridge, filter) =>
        later(() => this.flowsOn(bridge).filter(({ table }) => !filter || filter === `table=${table}`)),
      countByCookie: (bridge) =>
        later(() => {
          const counts = new Map<bigint, number>();
          for (const { cookie } of this.flowsOn(bridge)) counts.set(cookie, (counts.get(cookie) ?? 0) + 1);
          return counts;
        }),
      normalize: (_, flows, take) => later(() => flows.forEach((text, index) => take(readFlow(text), index))),
      diff: (bridge, desired, options) =>
        later(() => {
          const ignored = new Set(Array.from(options?.changing ?? [], placeOfKey));
          const idOf = (flow: DumpedFlow): string =>
            [options?.ignoreCookies === true || flow.cookie, placeOf(flow), flow.actions].join();
          const only = (some: DumpedFlow[], others: DumpedFlow[]): DumpedFlow[] => {
            const shared = new Set(others.map(idOf));
            return some.filter((flow) => !shared.has(idOf(flow)) && !ignored.has(placeOf(flow)));
          };
          const [wanted, present] = [desired.map(readFlow), this.flowsOn(bridge)];
          return { missing: only(wanted, present).map(({ text }) => text), extra: only(present, wanted) };
        }),
    };
  }

  private watch(bridge: string): Watch {
    const pass = (name: string, event: FlowEvent): unknown => name === bridge && watch.emit("flow", event);
    const follow = (): void => {
      if (watch.connected === this.answers(bridge)) return;
      if ((watch.connected = !watch.connected)) watch.emit("up");
      else watch.emit("down", `${bridge}: the connection was closed`);
    };
    const watch = Object.assign(new EventEmitter<WatchEvents>(), {
      connected: false,
      start: () => {
        this.on("rows", follow).on("flow", pass);
        follow();
      },
      stop: () => void this.off("rows", follow).off("flow", pass),
      barrier: nothing,
      flushZone: nothing,
      count: (cookie?: bigint) =>
        later(() => this.flowsOn(bridge).filter((flow) => (cookie ?? flow.cookie) === flow.cookie).length),
    });
    return watch;
  }
}

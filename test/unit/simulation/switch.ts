// Open vSwitch in memory: the rows and the flow tables, which outlive each agent.
import { EventEmitter } from "node:events";
import type {
  BridgeRow,
  Guard,
  InterfaceRow,
  MapEdit,
  PortRow,
  RowChange,
  StringMap,
  SwitchView,
} from "../../../src/model/switch.js";
import { parseFlow, type DumpedFlow } from "../../../src/openflow/dump.js";
import type { FlowEvent } from "../../../src/openflow/watch.js";

function merged(column: StringMap, edit: MapEdit = {}): StringMap {
  return Object.fromEntries(Object.entries({ ...column, ...edit }).filter(([, value]) => value !== null)) as StringMap;
}

function edited<Row extends object>(row: Row, edit: object = {}): Row {
  const next: Record<string, unknown> = { ...row };
  for (const [column, value] of Object.entries(edit)) {
    if (value === undefined) continue;
    const isMap = ["otherConfig", "externalIds", "options"].includes(column);
    next[column] = isMap ? merged(next[column] as StringMap, value) : (value ?? undefined);
  }
  return next as Row;
}

/** The switch prints a single address without its length. */
export function asPrinted(text: string): string {
  return text.replace(/\/32\b/g, "");
}

export function placeOf(flow: DumpedFlow): string {
  return `table=${flow.table},priority=${flow.priority}${[...flow.match].map((field) => `,${field.join("=")}`).join("")}`;
}

export class SimulatedSwitch extends EventEmitter<{ rows: []; flow: [string, FlowEvent]; written: []; daemon: [] }> {
  view: SwitchView = {
    datapathTypes: [],
    ifaceTypes: [],
    otherConfig: {},
    managers: ["ptcp:6640:127.0.0.1"],
    bridges: new Map(),
    qos: new Map(),
    queues: new Map(),
  };
  running = true;
  private readonly tables = new Map<string, Map<string, DumpedFlow>>();
  private serial = 0;

  constructor() {
    super();
    this.setMaxListeners(0);
  }

  /** The same rows, on a switch that has never had a flow. */
  copyRows(): SimulatedSwitch {
    return Object.assign(new SimulatedSwitch(), { view: this.view, serial: this.serial });
  }

  flows(bridge: string): Map<string, DumpedFlow> {
    if (!this.tables.has(bridge)) this.tables.set(bridge, new Map());
    return this.tables.get(bridge)!;
  }

  /** The start of a trace of a packet that only the flows without a match take. */
  traceEntry(bridge: string): string {
    const flows = [...this.flows(bridge).values()].filter(({ table, match }) => table === 0 && match.size === 0);
    const [first] = flows.sort((a, b) => b.priority - a.priority);
    if (first === undefined) return " 0. No match.\n    drop\n";
    return ` 0. priority ${first.priority}, cookie 0x${first.cookie.toString(16)}\n    ${first.actions}\n`;
  }

  ports(bridge = "br-int"): PortRow[] {
    return [...(this.view.bridges.get(bridge)?.ports.values() ?? [])];
  }

  setRunning(running: boolean): void {
    this.running = running;
    this.tables.clear();
    this.emit("daemon");
  }

  bundle(bridge: string, lines: readonly string[]): void {
    const table = this.flows(bridge);
    const tell = (event: FlowEvent["event"], { cookie, table }: DumpedFlow) =>
      this.emit("flow", bridge, { event, cookie, table });
    for (const line of lines.map(asPrinted)) {
      const [command, rest] = [line.slice(0, line.indexOf(" ")), line.slice(line.indexOf(" ") + 1)];
      if (command === "add") {
        const flow = parseFlow(rest)!;
        table.set(placeOf(flow), flow);
        tell("added", flow);
        continue;
      }
      const cookie = command === "delete" ? BigInt(/cookie=(\w+)/.exec(rest)![1]!) : undefined;
      for (const [place, flow] of table) {
        if ((cookie === undefined ? place === rest : flow.cookie === cookie) && table.delete(place))
          tell("deleted", flow);
      }
    }
    this.emit("written");
  }

  /** A new device gets `ofport`, or a fresh one. With 0 it is not opened yet. */
  transact(changes: readonly RowChange[], ofport?: number): boolean {
    const bridges = new Map(this.view.bridges);
    for (const change of changes) if (!this.change(bridges, change, ofport)) return false;
    this.view = { ...this.view, bridges };
    this.emit("rows");
    this.emit("written");
    return true;
  }

  /** Changes what only ovs-vswitchd writes. */
  setOfport(name: string, ofport: number): void {
    const row = this.ports().find((port) => port.name === name)?.interfaces[0];
    if (row) this.transact([{ kind: "edit-interface", interface: row.uuid, edit: { ofport } as object }]);
  }

  private change(bridges: Map<string, BridgeRow>, change: RowChange, ofport?: number): boolean {
    const all = [...bridges.values()];
    const find = (test: (port: PortRow) => boolean) =>
      all.flatMap((bridge) => [...bridge.ports.values()].filter(test).map((port) => ({ bridge, port })))[0];
    const put = (bridge: BridgeRow, port: PortRow) =>
      !!bridges.set(bridge.name, { ...bridge, ports: new Map(bridge.ports).set(port.name, port) });
    const holds = ({ interface: uuid, ofport, externalIds }: Guard) => {
      const row = find((port) => port.interfaces[0]!.uuid === uuid)?.port.interfaces[0];
      return (
        !!row &&
        row.ofport === ofport &&
        Object.entries(externalIds).every(([key, value]) => (row.externalIds[key] ?? null) === value)
      );
    };
    if ("guard" in change && change.guard && !holds(change.guard)) return false;
    const bridge = "bridge" in change ? all.find(({ uuid }) => uuid === change.bridge) : undefined;

    switch (change.kind) {
      case "add-bridge":
      case "edit-bridge": {
        const blank = {
          datapathType: "",
          protocols: [],
          mcastSnooping: false,
          otherConfig: {},
          externalIds: {},
          controllers: [],
        };
        const row =
          change.kind === "add-bridge"
            ? { ...blank, uuid: `b${++this.serial}`, name: change.name, ports: new Map() }
            : bridge;
        if (!row || (change.kind === "add-bridge" && bridges.has(row.name))) return false;
        const { addProtocols = [], addController, ...columns } = change.edit;
        const controllers = addController
          ? [{ uuid: `c${++this.serial}`, target: addController.target }]
          : row.controllers;
        if (addController) this.flows(row.name).clear();
        return !!bridges.set(row.name, {
          ...edited(row, columns),
          controllers,
          protocols: [...row.protocols, ...addProtocols],
        });
      }
      case "add-port": {
        if (!bridge || find(({ name }) => name === change.name)) return false;
        const serial = ++this.serial;
        const common = { name: change.name, externalIds: {} };
        const device = {
          ...common,
          uuid: `i${serial}`,
          type: "",
          options: {},
          ofport: ofport === 0 ? undefined : (ofport ?? 1000 + serial),
        };
        const interfaces = [edited(device as InterfaceRow, change.interfaceEdit)];
        return put(
          bridge,
          edited({ ...common, uuid: `p${serial}`, trunks: [], otherConfig: {}, interfaces }, change.portEdit),
        );
      }
      case "edit-port": {
        const found = find(({ uuid }) => uuid === change.port);
        return !!found && put(found.bridge, edited(found.port, change.edit));
      }
      case "edit-interface": {
        const found = find(({ interfaces }) => interfaces[0]!.uuid === change.interface);
        return (
          !!found && put(found.bridge, { ...found.port, interfaces: [edited(found.port.interfaces[0]!, change.edit)] })
        );
      }
      case "delete-port": {
        const ports = new Map([...(bridge?.ports ?? [])].filter(([, { uuid }]) => uuid !== change.port));
        return !!bridge && ports.size < bridge.ports.size && !!bridges.set(bridge.name, { ...bridge, ports });
      }
      default:
        throw new Error(`the simulation lacks ${change.kind}`);
    }
  }
}

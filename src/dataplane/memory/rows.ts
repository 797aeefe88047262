// One OVSDB transaction on a view in memory. New rows get invented uuids, and new interfaces the next ofport.
import {
  type BridgeEdit,
  type BridgeRow,
  type Guard,
  type MapEdit,
  type PortRow,
  type RowChange,
  type SwitchChange,
  type SwitchView,
  findPortRow,
} from "../../model/switch.js";
import { OFPORT_LOCAL } from "../../model/vif.js";

const MAP_COLUMNS = ["otherConfig", "externalIds", "options"];
const MAPS = { otherConfig: {}, externalIds: {} };
const UNPOLICED = { ingressPolicingRate: 0, ingressPolicingBurst: 0 };

function edited<Row extends object>(row: Row, edit: object = {}): Row {
  const next = { ...row } as Record<string, unknown>;
  for (const [column, value] of Object.entries(edit) as [string, unknown][]) {
    if (value === undefined) continue;
    const pairs = MAP_COLUMNS.includes(column) && Object.entries({ ...(next[column] as MapEdit), ...value });
    next[column] = pairs ? Object.fromEntries(pairs.filter(([, text]) => text !== null)) : (value ?? undefined);
  }
  return next as Row;
}

class Transaction {
  readonly bridges: Map<string, BridgeRow>;
  readonly qos;
  readonly queues;
  readonly managers: string[];
  otherConfig;

  constructor(
    view: SwitchView,
    private readonly newUuid: () => string,
  ) {
    this.bridges = new Map(view.bridges);
    this.qos = new Map(view.qos);
    this.queues = new Map(view.queues);
    this.managers = [...view.managers];
    this.otherConfig = view.otherConfig;
  }

  /** Like ovsdb-server, this looks at the rows as they were before the first write. */
  allows(change: SwitchChange): boolean {
    if (change.kind === "delete-bridge") {
      const ports = [...(this.bridge(change.bridge)?.ports.values() ?? [])];
      return ports.every(({ uuid }) => change.ports.includes(uuid));
    }
    return !("guard" in change && change.guard) || this.holds(change.guard);
  }

  /** Returns false if a row is missing or a name is taken. */
  write(change: SwitchChange): boolean {
    switch (change.kind) {
      case "add-manager":
        return this.managers.push(change.target) > 0;
      case "edit-switch":
        this.otherConfig = edited({ otherConfig: this.otherConfig }, change).otherConfig;
        return true;
      case "edit-controller":
        return this.editController(change);
      case "add-bridge": {
        const blank = { datapathType: "", protocols: [], mcastSnooping: false, controllers: [], ports: new Map() };
        const row = { ...MAPS, ...blank, uuid: this.newUuid(), name: change.name };
        return !this.bridges.has(row.name) && this.editBridge(row, change.edit);
      }
      case "edit-bridge":
        return this.editBridge(this.bridge(change.bridge), change.edit);
      case "delete-bridge":
        return this.bridges.delete(this.bridge(change.bridge)?.name ?? "");
      case "add-port":
        return this.addPort(change);
      case "edit-port":
        return this.editPort(change.port, (port) => edited(port, change.edit));
      case "edit-interface":
        return this.editPort(change.interface, (port) => ({
          ...port,
          interfaces: port.interfaces.map((row) => (row.uuid === change.interface ? edited(row, change.edit) : row)),
        }));
      case "delete-port":
        return this.editPort(change.port, () => undefined);
      case "put-qos": {
        const { uuid = this.newUuid(), queues, ...columns } = change.spec;
        const rows = [...queues].map(([n, row]) => [n, { ...row, uuid: row.uuid ?? this.newUuid() }] as const);
        for (const [, row] of rows) this.queues.set(row.uuid, row);
        this.qos.set(uuid, { ...columns, uuid, queues: new Map(rows.map(([n, row]) => [n, row.uuid])) });
        return change.ports.every((id) => this.editPort(id, (port) => ({ ...port, qos: uuid })));
      }
      case "clear-qos":
        return this.editPort(change.port, (port) => ({ ...port, qos: undefined }));
      case "delete-qos":
        return this.qos.delete(change.qos);
      case "delete-queue":
        return this.queues.delete(change.queue);
    }
  }

  private bridge(uuid: string): BridgeRow | undefined {
    return [...this.bridges.values()].find((row) => row.uuid === uuid);
  }

  private holds({ interface: uuid, ofport, externalIds }: Guard): boolean {
    const row = findPortRow(this.bridges, uuid)?.port.interfaces.find((member) => member.uuid === uuid);
    if (row === undefined || (ofport ?? row.ofport) !== row.ofport) return false;
    return Object.entries(externalIds).every(([key, value]) => (row.externalIds[key] ?? null) === value);
  }

  private editBridge(row: BridgeRow | undefined, { addProtocols = [], addController, ...edit }: BridgeEdit): boolean {
    if (row === undefined) return false;
    const controllers = addController
      ? [{ uuid: this.newUuid(), target: addController.target, externalIds: {} }]
      : row.controllers;
    this.bridges.set(row.name, { ...edited(row, edit), controllers, protocols: [...row.protocols, ...addProtocols] });
    return true;
  }

  private editController({ bridge: uuid, controller, edit }: RowChange & { kind: "edit-controller" }): boolean {
    const bridge = this.bridge(uuid);
    if (bridge === undefined) return false;
    const controllers = bridge.controllers.map((row) => (row.uuid === controller ? edited(row, edit) : row));
    this.bridges.set(bridge.name, { ...bridge, controllers });
    return true;
  }

  private addPort({ bridge: uuid, name, portEdit, interfaceEdit }: RowChange & { kind: "add-port" }): boolean {
    const bridge = this.bridge(uuid);
    if (bridge === undefined || findPortRow(this.bridges, name)) return false;
    const used = [...bridge.ports.values()].flatMap(({ interfaces }) => interfaces.map(({ ofport = 0 }) => ofport));
    const ofport = Math.max(0, ...used.filter((number) => number !== OFPORT_LOCAL)) + 1;
    const device = { ...MAPS, ...UNPOLICED, uuid: this.newUuid(), name, type: "", options: {}, ofport };
    const port = { ...MAPS, uuid: this.newUuid(), name, trunks: [], interfaces: [edited(device, interfaceEdit)] };
    this.bridges.set(bridge.name, { ...bridge, ports: new Map(bridge.ports).set(name, edited(port, portEdit)) });
    return true;
  }

  private editPort(uuid: string, edit: (port: PortRow) => PortRow | undefined): boolean {
    const found = findPortRow(this.bridges, uuid);
    if (found === undefined) return false;
    const [ports, port] = [new Map(found.bridge.ports), edit(found.port)];
    if (port) ports.set(port.name, port);
    else ports.delete(found.port.name);
    this.bridges.set(found.bridge.name, { ...found.bridge, ports });
    return true;
  }
}

/** The view after the changes, or nothing if ovsdb-server would make none of them. */
export function transact(
  view: SwitchView,
  changes: readonly SwitchChange[],
  uuid: () => string,
): SwitchView | undefined {
  const rows = new Transaction(view, uuid);
  if (!changes.every((change) => rows.allows(change)) || !changes.every((change) => rows.write(change))) return;
  const { bridges, qos, queues, managers, otherConfig } = rows;
  return { ...view, bridges, qos, queues, managers, otherConfig };
}

import type { BridgeRow, PortRow, SwitchView } from "../../model/switch.js";
import { Tables } from "./schema.js";
import { objectOf, type Table } from "./table.js";
import { renewed } from "../../model/same.js";

type StoredRow<T> = T extends { rows: Map<string, infer R> } ? R : never;

/**
 * Turns the monitor's updates into a `SwitchView`. Whatever has not changed keeps its identity, from an Interface up to
 * the view itself, also across snapshots. So `===` tells a reader where to look.
 */
export class RowCache {
  view: SwitchView | undefined;
  /** `cur_cfg`: the last `next_cfg` that ovs-vswitchd has applied. */
  appliedConfig = 0;

  private readonly tables = new Tables();
  private readonly byName = Object.entries(this.tables) as [string, Table<unknown>][];
  private readonly ports = new WeakMap<object, PortRow>();
  private readonly bridges = new WeakMap<object, BridgeRow>();

  get columns(): Record<string, string[]> {
    return Object.fromEntries(this.byName.map(([name, table]) => [name, table.columns]));
  }

  /** After an `OvsdbError` the view is still the last good one, and the next input must be a snapshot. */
  take(json: unknown, isSnapshot: boolean): SwitchView {
    const updates = objectOf(json);
    for (const [name, table] of this.byName) {
      const rows = objectOf(updates[name] ?? {});
      if (isSnapshot) table.replace(rows);
      else table.update(rows);
    }
    // ovs-vswitchd acknowledges each change in the root row, and that needs no walk over every port.
    const rootAlone = !isSnapshot && Object.keys(updates).every((name) => name === "Open_vSwitch");
    return (this.view = this.buildView(rootAlone ? this.view?.bridges : undefined));
  }

  private buildView(unchanged?: SwitchView["bridges"]): SwitchView {
    const old = this.view;
    const [root] = this.tables.Open_vSwitch.rows.values();
    this.appliedConfig = root?.appliedConfig ?? 0;
    const bridges = unchanged
      ? [...unchanged.values()]
      : [...this.tables.Bridge.rows.values()].map((row) => this.buildBridge(row));
    const view: SwitchView = {
      version: root?.version,
      datapathTypes: renewed(old?.datapathTypes, root?.datapathTypes ?? []),
      ifaceTypes: renewed(old?.ifaceTypes, root?.ifaceTypes ?? []),
      otherConfig: renewed(old?.otherConfig, root?.otherConfig ?? {}),
      managers: renewed(old?.managers, Array.from(this.tables.Manager.rows.values(), ({ target }) => target).sort()),
      bridges: indexBy("name", bridges, old?.bridges),
      qos: indexBy("uuid", [...this.tables.QoS.rows.values()], old?.qos),
      queues: indexBy("uuid", [...this.tables.Queue.rows.values()], old?.queues),
    };
    return old && sameItems(Object.values(old), Object.values(view)) ? old : view;
  }

  private buildBridge(stored: StoredRow<Tables["Bridge"]>): BridgeRow {
    const old = this.bridges.get(stored);
    const controllers = lookUp(this.tables.Controller.rows, stored.controllers);
    const portRows = lookUp(this.tables.Port.rows, stored.ports).map((row) => this.buildPort(row));
    const ports = indexBy("name", portRows, this.view?.bridges.get(stored.name)?.ports);
    if (old?.ports === ports && sameItems(old.controllers, controllers)) return old;
    const bridge = { ...stored, controllers, ports };
    this.bridges.set(stored, bridge);
    return bridge;
  }

  private buildPort(stored: StoredRow<Tables["Port"]>): PortRow {
    const old = this.ports.get(stored);
    const { rows } = this.tables.Interface;
    if (old && stored.interfaces.every((uuid, index) => rows.get(uuid) === old.interfaces[index])) return old;
    const port = { ...stored, interfaces: lookUp(rows, stored.interfaces) };
    this.ports.set(stored, port);
    return port;
  }
}

function lookUp<T>(rows: ReadonlyMap<string, T>, uuids: readonly string[]): T[] {
  return uuids.map((uuid) => rows.get(uuid)).filter((row) => row !== undefined);
}

function sameItems(a: readonly unknown[], b: readonly unknown[]): boolean {
  return a.length === b.length && a.every((item, index) => item === b[index]);
}

function indexBy<Key extends string, T extends Record<Key, string>>(
  key: Key,
  rows: readonly T[],
  old: ReadonlyMap<string, T> | undefined,
): ReadonlyMap<string, T> {
  if (old?.size === rows.length && rows.every((row) => old.get(row[key]) === row)) return old;
  const index = new Map<string, T>();
  for (const row of rows) index.set(row[key], row);
  return index;
}

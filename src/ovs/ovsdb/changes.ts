// From the agent's `RowChange`s to the operations of one transaction.

import type { BridgeEdit, Guard, InterfaceEdit, PortEdit, QueueSpec, SwitchChange } from "../../model/switch.js";
import { TransactionFailed, type Operation } from "./client.js";

type Reference = readonly ["uuid" | "named-uuid", string];
/** A condition or a mutation: column, operator, value. */
type Clause = readonly [string, string, unknown];

const ABSENT = "holdfast: this key was absent";

export function compileChanges(changes: readonly SwitchChange[]): Operation[] {
  const transaction = new Transaction();
  for (const change of changes) transaction.add(change);
  return [...transaction.checks, ...transaction.writes];
}

/** Whether the transaction failed because the database is no longer as its author saw it. */
export function isConflict(error: unknown): boolean {
  if (!(error instanceof TransactionFailed)) return false;
  // Names are left to the server's indexes, which are checked last: so one transaction can free a name and reuse it.
  const nameTaken = error.kind === "constraint violation" && error.details.includes("identical values");
  return nameTaken || error.kind === "timed out";
}

class Transaction {
  /** These run first, so that each sees the rows as they were before any of the writes. */
  readonly checks: Operation[] = [];
  readonly writes: Operation[] = [];

  add(change: SwitchChange): void {
    if ("guard" in change && change.guard) this.guard(change.guard);
    switch (change.kind) {
      case "add-manager": {
        const row = { target: change.target, inactivity_probe: change.inactivityProbeMs };
        this.mutateRoot(["manager_options", "insert", this.insert("Manager", row)]);
        break;
      }
      case "edit-switch":
        for (const mutation of editMaps(change)) this.mutateRoot(mutation);
        break;
      case "edit-controller":
        this.edit(
          "Controller",
          this.existing("Controller", change.controller),
          { type: change.edit.type },
          editMaps(change.edit),
        );
        break;
      case "add-bridge": {
        const ports = this.insertPort(change.name, {}, { type: "internal" });
        const bridge = this.insert("Bridge", { name: change.name, ports });
        this.editBridge(bridge, change.edit);
        this.mutateRoot(["bridges", "insert", bridge]);
        break;
      }
      case "edit-bridge":
        this.editBridge(this.existing("Bridge", change.bridge), change.edit);
        break;
      case "delete-bridge": {
        const ports = ["set", change.ports.map((port) => ["uuid", port])];
        this.mutateRoot(["bridges", "delete", this.existing("Bridge", change.bridge, ["ports", "==", ports])]);
        break;
      }
      case "add-port": {
        const port = this.insertPort(change.name, change.portEdit ?? {}, change.interfaceEdit);
        this.edit("Bridge", this.existing("Bridge", change.bridge), {}, [["ports", "insert", port]]);
        break;
      }
      case "edit-port":
        this.editPort(this.existing("Port", change.port), change.edit);
        break;
      case "edit-interface":
        this.editInterface(this.existing("Interface", change.interface), change.edit);
        break;
      case "delete-port": {
        const port = ["uuid", change.port];
        const bridge = this.existing("Bridge", change.bridge, ["ports", "includes", port]);
        this.edit("Bridge", bridge, {}, [["ports", "delete", port]]);
        break;
      }
      case "put-qos": {
        const { spec, ports } = change;
        const queues = [...spec.queues].map(([number, queue]) => [number, this.put("Queue", queue)]);
        const qos = this.put("QoS", spec, { type: spec.type, queues: ["map", queues] });
        for (const port of ports) this.edit("Port", ["uuid", port], { qos }, []);
        break;
      }
      case "clear-qos":
        this.edit("Port", ["uuid", change.port], { qos: null }, []);
        break;
      case "delete-qos":
        this.writes.push({ op: "delete", table: "QoS", where: at(["uuid", change.qos]) });
        break;
      case "delete-queue":
        this.writes.push({ op: "delete", table: "Queue", where: at(["uuid", change.queue]) });
    }
  }

  private put(table: string, { uuid, otherConfig, externalIds }: QueueSpec, columns: object = {}): Reference {
    const row = {
      ...columns,
      other_config: ["map", Object.entries(otherConfig)],
      external_ids: ["map", Object.entries(externalIds)],
    };
    if (uuid === undefined) return this.insert(table, row);
    this.edit(table, ["uuid", uuid], row, []);
    return ["uuid", uuid];
  }

  private existing(table: string, uuid: string, ...conditions: Clause[]): Reference {
    const row = ["uuid", uuid] as const;
    const where = [...at(row), ...conditions];
    this.checks.push({ op: "wait", timeout: 0, table, where, columns: ["_uuid"], until: "!=", rows: [] });
    return row;
  }

  /**
   * No condition can say "without this key". But an insert leaves a key that exists as it is, so a stand-in value is
   * inserted, looked for and deleted again. Nobody else ever sees it.
   */
  private guard({ interface: uuid, ofport, externalIds }: Guard): void {
    const wanted = Object.entries(externalIds).map(([key, value]) => [key, value ?? ABSENT]);
    const standIns = wanted.filter(([, value]) => value === ABSENT);
    const mutateStandIns = (mutator: string): void => {
      const mutations = [["external_ids", mutator, ["map", standIns]]];
      if (standIns.length > 0)
        this.checks.push({ op: "mutate", table: "Interface", where: at(["uuid", uuid]), mutations });
    };
    const conditions: Clause[] = [["external_ids", "includes", ["map", wanted]]];
    if (ofport !== undefined) conditions.push(["ofport", "==", ofport]);
    mutateStandIns("insert");
    this.existing("Interface", uuid, ...conditions);
    mutateStandIns("delete");
  }

  private insert(table: string, row: Record<string, unknown>): Reference {
    const name = `row${this.writes.length}`;
    this.writes.push({ op: "insert", table, row, "uuid-name": name });
    return ["named-uuid", name];
  }

  private insertPort(name: string, portEdit: PortEdit, interfaceEdit: InterfaceEdit): Reference {
    const interfaces = this.insert("Interface", { name });
    const port = this.insert("Port", { name, interfaces });
    this.editInterface(interfaces, interfaceEdit);
    this.editPort(port, portEdit);
    return port;
  }

  private editBridge(bridge: Reference, edit: BridgeEdit): void {
    const mutations = editMaps(edit);
    if (edit.addProtocols) mutations.push(["protocols", "insert", ["set", edit.addProtocols]]);
    if (edit.addController) {
      const { target, inactivityProbeMs } = edit.addController;
      const row = { target, inactivity_probe: inactivityProbeMs, connection_mode: "out-of-band" };
      mutations.push(["controller", "insert", this.insert("Controller", row)]);
    }
    const columns = {
      fail_mode: edit.failMode,
      datapath_type: edit.datapathType,
      mcast_snooping_enable: edit.mcastSnooping,
    };
    this.edit("Bridge", bridge, columns, mutations);
  }

  private editPort(port: Reference, edit: PortEdit): void {
    const columns = { tag: edit.tag, trunks: edit.trunks && ["set", edit.trunks], vlan_mode: edit.vlanMode };
    this.edit("Port", port, columns, editMaps(edit));
  }

  private editInterface(row: Reference, edit: InterfaceEdit): void {
    const columns = {
      type: edit.type,
      ingress_policing_rate: edit.ingressPolicingRate,
      ingress_policing_burst: edit.ingressPolicingBurst,
      mtu_request: edit.mtuRequest,
    };
    this.edit("Interface", row, columns, editMaps(edit));
  }

  /** A column that is `undefined` stays as it is, and one that is `null` is cleared. */
  private edit(table: string, target: Reference, columns: Record<string, unknown>, mutations: Clause[]): void {
    const where = at(target);
    const given = Object.entries(columns).filter(([, value]) => value !== undefined);
    const row = Object.fromEntries(given.map(([name, value]) => [name, value ?? ["set", []]]));
    if (given.length > 0) this.writes.push({ op: "update", table, where, row });
    if (mutations.length > 0) this.writes.push({ op: "mutate", table, where, mutations });
  }

  private mutateRoot(mutation: Clause): void {
    this.writes.push({ op: "mutate", table: "Open_vSwitch", where: [], mutations: [mutation] });
  }
}

function at(row: Reference): Clause[] {
  return [["_uuid", "==", row]];
}

function editMaps({ options, otherConfig, externalIds }: Omit<InterfaceEdit, "type">): Clause[] {
  const edits = Object.entries({ options, other_config: otherConfig, external_ids: externalIds });
  return edits.flatMap(([column, edit = {}]): Clause[] => {
    if (Object.keys(edit).length === 0) return [];
    return [
      [column, "delete", ["set", Object.keys(edit)]],
      [column, "insert", ["map", Object.entries(edit).filter(([, value]) => value !== null)]],
    ];
  });
}

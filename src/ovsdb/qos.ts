// From `QosChange`s to the operations of one transaction. OVSDB keeps QoS and Queue rows that nothing refers to.
import type { QosChange, QueueSpec } from "../model/shaping.js";
import type { Operation } from "./client.js";

const at = (uuid: string): unknown[] => [["_uuid", "==", ["uuid", uuid]]];

export function compileQosChanges(changes: readonly QosChange[]): Operation[] {
  const operations: Operation[] = [];

  function put(table: string, { uuid, otherConfig, externalIds }: QueueSpec, columns: object = {}): unknown {
    const maps = {
      other_config: ["map", Object.entries(otherConfig)],
      external_ids: ["map", Object.entries(externalIds)],
    };
    const row = { ...columns, ...maps };
    const name = `row${operations.length}`;
    operations.push(
      uuid ? { op: "update", table, where: at(uuid), row } : { op: "insert", table, row, "uuid-name": name },
    );
    return uuid ? ["uuid", uuid] : ["named-uuid", name];
  }

  for (const change of changes) {
    switch (change.kind) {
      case "put-qos": {
        const { spec, ports } = change;
        const queues = [...spec.queues].map(([number, queue]) => [number, put("Queue", queue)]);
        const qos = put("QoS", spec, { type: spec.type, queues: ["map", queues] });
        for (const port of ports) operations.push({ op: "update", table: "Port", where: at(port), row: { qos } });
        break;
      }
      case "clear-qos":
        operations.push({ op: "update", table: "Port", where: at(change.port), row: { qos: ["set", []] } });
        break;
      case "delete-qos":
        operations.push({ op: "delete", table: "QoS", where: at(change.qos) });
        break;
      case "delete-queue":
        operations.push({ op: "delete", table: "Queue", where: at(change.queue) });
    }
  }
  return operations;
}

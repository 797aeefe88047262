// The switch's means of keeping a rate, apart from flows.
import type { Rate } from "./limits.js";
import type { StringMap } from "./switch.js";

/** An OpenFlow meter that drops what exceeds its rate. */
export interface Meter extends Rate {
  readonly unit: "kbps" | "pktps";
}

export type MeterChange =
  | { readonly kind: "add" | "modify"; readonly id: number; readonly meter: Meter }
  | { readonly kind: "delete"; readonly id: number };

export interface QueueSpec {
  /** Absent for a row that is still to be made. */
  readonly uuid?: string;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
}

export interface QosSpec extends QueueSpec {
  readonly type: string;
  readonly queues: ReadonlyMap<number, QueueSpec>;
}

/** One write to the QoS and Queue tables. `ports`, `qos` and `queue` are row uuids. */
export type QosChange =
  | { readonly kind: "put-qos"; readonly spec: QosSpec; readonly ports: readonly string[] }
  | { readonly kind: "clear-qos"; readonly port: string }
  | { readonly kind: "delete-qos"; readonly qos: string }
  | { readonly kind: "delete-queue"; readonly queue: string };

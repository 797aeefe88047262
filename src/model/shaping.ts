// The switch's means of keeping a rate, apart from flows.
import type { Rate } from "./limits.js";

/** An OpenFlow meter that drops what exceeds its rate. */
export interface Meter extends Rate {
  readonly unit: "kbps" | "pktps";
}

export type MeterChange =
  | { readonly kind: "add" | "modify"; readonly id: number; readonly meter: Meter }
  | { readonly kind: "delete"; readonly id: number };

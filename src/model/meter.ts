/** A burst of 0 leaves its size to the switch. */
export interface Rate {
  readonly rate: number;
  readonly burst: number;
}

/** An OpenFlow meter that drops what exceeds its rate. */
export interface Meter extends Rate {
  readonly unit: "kbps" | "pktps";
}

export type MeterChange =
  | { readonly kind: "add" | "modify"; readonly id: number; readonly meter: Meter }
  | { readonly kind: "delete"; readonly id: number };

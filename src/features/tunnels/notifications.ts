// What the server announces about tunnel endpoints and the ports behind them.
import type { TunnelType } from "../../model/objects.js";
import type { Ip, Mac, Uuid } from "../../model/values.js";

export interface FdbEntry {
  readonly mac: Mac;
  readonly ip: Ip;
}

/** What l2population says of one network at one tunnel endpoint. */
export interface FdbPeer {
  readonly peer: Ip;
  readonly floods: boolean;
  readonly entries: readonly FdbEntry[];
}

interface FdbNetwork {
  readonly networkId: Uuid;
  readonly type: TunnelType;
  readonly segmentationId: number;
  readonly peers: readonly FdbPeer[];
}

export type Notification =
  /** `fdb-table` is an addition that came to this host alone: the network's whole table. */
  | ({ readonly kind: "fdb-add" | "fdb-remove" | "fdb-table" } & FdbNetwork)
  | {
      readonly kind: "fdb-change";
      readonly networkId: Uuid;
      readonly peer: Ip;
      readonly before: readonly FdbEntry[];
      readonly after: readonly FdbEntry[];
    }
  | { readonly kind: "tunnel-update" | "tunnel-delete"; readonly type: TunnelType; readonly peer: Ip };

// What the server announces apart from its objects.
import type { TunnelType } from "./objects.js";
import type { Ip, Mac, Uuid } from "./values.js";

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

export interface FdbNetwork {
  readonly networkId: Uuid;
  readonly type: TunnelType;
  readonly segmentationId: number;
  readonly peers: readonly FdbPeer[];
}

export interface DvrMac {
  readonly host: string;
  readonly mac: Mac;
}

export type Notice =
  /** `fdb-table` is an addition that came to this host alone: the network's whole table. */
  | ({ readonly kind: "fdb-add" | "fdb-remove" | "fdb-table" } & FdbNetwork)
  | {
      readonly kind: "fdb-change";
      readonly networkId: Uuid;
      readonly peer: Ip;
      readonly before: readonly FdbEntry[];
      readonly after: readonly FdbEntry[];
    }
  | { readonly kind: "tunnel-update" | "tunnel-delete"; readonly type: TunnelType; readonly peer: Ip }
  | { readonly kind: "dvr-macs"; readonly macs: readonly DvrMac[] };

// One tunnel network's forwarding database, and what l2population's messages do to it.
import type { TunnelSegment } from "../../model/host.js";
import type { TunnelType } from "../../model/objects.js";
import { renewed } from "../../model/same.js";
import type { Ip, Mac, Uuid } from "../../model/values.js";

export interface RemotePort {
  readonly mac: Mac;
  /** Absent for a MAC that was found on br-tun without an ARP responder entry. */
  readonly ip?: Ip;
}

export interface Endpoint {
  readonly floods: boolean;
  readonly entries: readonly RemotePort[];
}

/** What l2population says of one network at one tunnel endpoint. */
export type FdbPeer = Endpoint & { readonly peer: Ip };

export type Fdb = ReadonlyMap<Ip, Endpoint>;

interface FdbNetwork {
  readonly networkId: Uuid;
  readonly type: TunnelType;
  readonly segmentationId: number;
  readonly peers: readonly FdbPeer[];
}

/** What the server announces about tunnel endpoints and the ports behind them. */
export type Notification =
  /** `fdb-table` is an addition that came to this host alone: the network's whole table. */
  | ({ readonly kind: "fdb-add" | "fdb-remove" | "fdb-table" } & FdbNetwork)
  | {
      readonly kind: "fdb-change";
      readonly networkId: Uuid;
      readonly peer: Ip;
      readonly before: readonly RemotePort[];
      readonly after: readonly RemotePort[];
    }
  | { readonly kind: "tunnel-update" | "tunnel-delete"; readonly type: TunnelType; readonly peer: Ip };

/** What the tunnels of this host should be. */
export interface TunnelPlan {
  /** Of the networks on this host, by `tunnelKey`. */
  readonly fdbs: ReadonlyMap<string, Fdb>;
  /** The endpoints that need a tunnel port. */
  readonly peers: ReadonlyMap<TunnelType, ReadonlySet<Ip>>;
  /** The server has given the peers of every network, so other tunnel ports can be removed. */
  readonly complete: boolean;
  /** The local VLANs of the networks whose peers the server has yet to give. */
  readonly unreachable: readonly number[];
}

export function tunnelKey(segment: TunnelSegment): string {
  return `${segment.type}/${segment.segmentationId}`;
}

export const EMPTY_FDB: Fdb = new Map();
const NOBODY: Endpoint = { floods: false, entries: [] };

function put(table: Map<Ip, Endpoint>, peer: Ip, endpoint: Endpoint): void {
  if (endpoint.floods || endpoint.entries.length > 0) table.set(peer, renewed(table.get(peer), endpoint));
  else table.delete(peer);
}

/** The server lists a migrating port at both of its hosts. An entry for the wrong one would lose its packets. */
function withoutAmbiguous(peers: readonly FdbPeer[]): FdbPeer[] {
  const lastAt = new Map(peers.flatMap(({ peer, entries }) => entries.map(({ mac }) => [mac, peer] as const)));
  const twice = new Set(
    peers.flatMap(({ peer, entries }) => entries.flatMap(({ mac }) => (lastAt.get(mac) === peer ? [] : mac))),
  );
  return peers.map((each) => ({ ...each, entries: each.entries.filter(({ mac }) => !twice.has(mac)) }));
}

/** A MAC or an address is in one place, so announcing it at a peer takes it from wherever it was. */
export function withPeers(table: Fdb, announced: readonly FdbPeer[]): Fdb {
  const peers = withoutAmbiguous(announced);
  const homes = new Map(peers.flatMap(({ peer, entries }) => entries.map(({ mac }) => [mac, peer] as const)));
  const holders = new Set(peers.flatMap(({ entries }) => entries.map(({ ip }) => ip)));
  const next = new Map(table);
  for (const [peer, { floods, entries }] of table) {
    const staying = entries.filter(({ mac, ip }) =>
      ip === undefined ? !homes.has(mac) : !holders.has(ip) && (homes.get(mac) ?? peer) === peer,
    );
    if (staying.length < entries.length) put(next, peer, { floods, entries: staying });
  }
  for (const { peer, floods, entries } of peers) {
    const known = next.get(peer) ?? NOBODY;
    put(next, peer, { floods: known.floods || floods, entries: [...known.entries, ...entries] });
  }
  return next;
}

/** Only from the peer that is named: after a migration, the old host's removal can follow the new host's addition. */
export function withoutPeers(table: Fdb, peers: readonly FdbPeer[]): Fdb {
  const next = new Map(table);
  for (const { peer, floods, entries } of peers) {
    const known = next.get(peer) ?? NOBODY;
    const staying = known.entries.filter(
      ({ mac, ip }) => !entries.some((gone) => gone.mac === mac && (ip ?? gone.ip) === gone.ip),
    );
    put(next, peer, { floods: known.floods && !floods, entries: staying });
  }
  return next;
}

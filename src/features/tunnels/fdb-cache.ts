// Which ports are behind which tunnel endpoint. What was found on br-tun stays until the server has replaced it.
import type { TunnelSettings } from "../../config/settings.js";
import { lastGood, type Resources } from "../../model/resources.js";
import { EMPTY_FDB, tunnelKey, withoutPeers, withPeers, type Fdb, type TunnelPlan, type Notification } from "./fdb.js";
import { isTunnel, type LocalNetwork, type TunnelSegment } from "../../model/host.js";
import type { Port, TunnelType } from "../../model/objects.js";
import { renewed } from "../../model/same.js";
import { familyOf, type Ip, type Uuid } from "../../model/values.js";
import { statusOn } from "../../model/decision.js";
import type { TunnelPort } from "./rows.js";

interface Remote {
  readonly type: TunnelType;
  networkId?: Uuid;
  table: Fdb;
  /** The server has given its whole table at least once. */
  complete: boolean;
  /** No message can have been missed since. */
  current: boolean;
  /** While its table is being asked for: all that has come since the question. */
  heard?: Notification[];
}

const FLOODED = { floods: true, entries: [] };

function applied(table: Fdb, notification: Notification): Fdb {
  switch (notification.kind) {
    case "fdb-add":
    case "fdb-table":
      return withPeers(table, notification.peers);
    case "fdb-remove":
      return withoutPeers(table, notification.peers);
    case "fdb-change": {
      const { peer, before, after } = notification;
      const reduced = withoutPeers(table, [{ peer, floods: false, entries: before }]);
      return withPeers(reduced, [{ peer, floods: false, entries: after }]);
    }
    case "tunnel-delete":
      return new Map([...table].filter(([peer]) => peer !== notification.peer));
    case "tunnel-update":
      return table;
  }
}

/** Without l2population, each endpoint that the server announces gets every flood. */
function appliedToMesh(table: Fdb, notification: Notification): Fdb {
  return notification.kind === "tunnel-update"
    ? new Map(table).set(notification.peer, FLOODED)
    : applied(table, notification);
}

/** Tells by `tunnelKey` whether the server has a port of that network up on this host. */
export function upOn(host: string, { ports }: Resources): (key: string) => boolean {
  let keys: Set<string> | undefined;
  const keyOf = (port: Port | undefined): string | [] => {
    const segment = port && (statusOn(host, port) ?? "DOWN") !== "DOWN" ? port.segments.get(host) : undefined;
    return segment && isTunnel(segment) ? tunnelKey(segment) : [];
  };
  // Most passes have no network to ask about.
  return (key) => (keys ??= new Set([...ports.values()].flatMap((answer) => keyOf(lastGood(answer))))).has(key);
}

export class FdbCache {
  private readonly remotes = new Map<string, Remote>();
  /** Without l2population: every endpoint of each type, as a table that floods to all. */
  private readonly meshes = new Map<TunnelType, Remote>();

  constructor(private readonly settings: TunnelSettings) {
    for (const type of settings.types) {
      this.meshes.set(type, { type, table: EMPTY_FDB, complete: false, current: false });
    }
  }

  adopt(tables: ReadonlyMap<string, Fdb>, ports: readonly TunnelPort[]): void {
    for (const [type, mesh] of this.meshes) {
      mesh.table = new Map(ports.filter((port) => port.type === type).map(({ peer }) => [peer, FLOODED]));
      for (const [key, table] of tables) {
        if (key.startsWith(`${type}/`)) this.remotes.set(key, { type, table, complete: false, current: false });
      }
    }
  }

  /** Applies a message from the server. Returns whether it concerned this host. */
  take(notification: Notification): boolean {
    const concerned = this.concernedBy(notification);
    for (const remote of concerned) {
      remote.table = (this.settings.l2population ? applied : appliedToMesh)(remote.table, notification);
      remote.heard?.push(notification);
    }
    return concerned.length > 0;
  }

  /** Messages may have been missed. */
  invalidate(): void {
    for (const remote of [...this.remotes.values(), ...this.meshes.values()]) {
      remote.current = false;
      remote.heard = undefined;
    }
  }

  /** The tunnel types that `tunnel_sync` is due for. */
  get unregistered(): TunnelType[] {
    return [...this.meshes.values()].filter(({ current }) => !current).map(({ type }) => type);
  }

  async register(type: TunnelType, tunnelSync: () => Promise<readonly Ip[]>): Promise<void> {
    const mesh = this.meshes.get(type);
    if (mesh === undefined) return;
    const heard: Notification[] = (mesh.heard = []);
    const table: Fdb = new Map((await tunnelSync()).map((peer) => [peer, FLOODED]));
    if (mesh.heard === heard) this.commit(mesh, heard.reduce(appliedToMesh, table));
  }

  get needsTables(): boolean {
    return this.settings.l2population && [...this.remotes.values()].some(({ current }) => !current);
  }

  needsTable(segment: TunnelSegment): boolean {
    return this.settings.l2population && this.remotes.get(tunnelKey(segment))?.current === false;
  }

  /**
   * Call this before asking for a network's table. Once all that the server sent in answer has been heard, `finish`
   * lets that replace what was there, after `review` has had its say on the difference.
   */
  beginQuestion(segment: TunnelSegment): (review: Review) => Promise<void> {
    const remote = this.remotes.get(tunnelKey(segment));
    const heard: Notification[] = [];
    if (remote) remote.heard = heard;
    // A change can overtake the table that was read before it, so changes go on top in whichever order they came.
    const answer = (base: Fdb): Fdb => heard.filter(({ kind }) => kind !== "fdb-table").reduce(applied, base);
    return async (review) => {
      if (remote?.heard !== heard) return;
      const tables = heard.filter(({ kind }) => kind === "fdb-table");
      const sent = tables.reduce(applied, EMPTY_FDB);
      const reviewed = await review(remote.table, tables.length > 0 ? answer(sent) : undefined);
      if (reviewed && remote.heard === heard) this.commit(remote, answer(reviewed));
    };
  }

  /**
   * Follows the networks of this host. One whose last port has been unplugged keeps its table and its tunnel ports
   * while it is `awaited`: the guest may be rebooting, and the server may be down by the time that it is back.
   */
  plan(networks: readonly LocalNetwork[], awaited: (key: string) => boolean = () => false): TunnelPlan {
    const unreachable: number[] = [];
    const fdbs = new Map<string, Fdb>();
    const peers = new Map([...this.meshes].map(([type]) => [type, new Set<Ip>()]));
    const registered = this.settings.l2population || [...this.meshes.values()].every((it) => it.complete);
    for (const { networkId, segment, localVlan } of networks) {
      if (!isTunnel(segment)) continue;
      const key = tunnelKey(segment);
      const known = this.remotes.get(key);
      // The server gives a deleted network's segmentation id to another.
      if (known && (known.networkId ?? networkId) === networkId) known.networkId = networkId;
      else this.remotes.set(key, { type: segment.type, networkId, table: EMPTY_FDB, complete: false, current: false });
      fdbs.set(key, this.of(segment)?.table ?? EMPTY_FDB);
      if (!this.of(segment)?.complete) unreachable.push(localVlan);
    }
    for (const [key, remote] of this.remotes) {
      if (fdbs.has(key)) continue;
      // It goes on hearing changes, and its table is asked for when a port returns.
      if (awaited(key)) Object.assign(remote, { current: false, heard: undefined });
      else this.remotes.delete(key);
    }
    for (const { type, table } of (this.settings.l2population ? this.remotes : this.meshes).values()) {
      for (const peer of table.keys()) if (this.canReach(peer)) peers.get(type)?.add(peer);
    }
    return { fdbs, peers, complete: registered && unreachable.length === 0, unreachable };
  }

  private canReach(peer: Ip): boolean {
    const localIp = this.settings.localIp;
    return peer !== localIp && familyOf(peer) === familyOf(localIp);
  }

  private of(segment: TunnelSegment): Remote | undefined {
    return this.settings.l2population ? this.remotes.get(tunnelKey(segment)) : this.meshes.get(segment.type);
  }

  private concernedBy(notification: Notification): Remote[] {
    if (!this.settings.l2population) {
      const mesh =
        "peers" in notification || notification.kind === "fdb-change" ? undefined : this.meshes.get(notification.type);
      return mesh ? [mesh] : [];
    }
    if ("peers" in notification) return [this.remotes.get(tunnelKey(notification)) ?? []].flat();
    const all = [...this.remotes.values()];
    if (notification.kind === "fdb-change") return all.filter(({ networkId }) => networkId === notification.networkId);
    return notification.kind === "tunnel-delete" ? all.filter(({ type }) => type === notification.type) : [];
  }

  private commit(remote: Remote, table: Fdb): void {
    Object.assign(remote, { table: renewed(remote.table, table), complete: true, current: true, heard: undefined });
  }
}

/** From the table that is in use and the one that came, if any did, to the one to use. Nothing means: ask again. */
type Review = (inUse: Fdb, received: Fdb | undefined) => Promise<Fdb | undefined>;

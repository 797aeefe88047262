// Who is behind which tunnel endpoint. What was inherited stays until the server has said what replaces it.
import type { TunnelSettings } from "../config/settings.js";
import { lastGood, type Cloud } from "../model/cloud.js";
import { EMPTY_FDB, withoutPeers, withPeers, type FdbTable } from "../model/fdb.js";
import { isTunnel, tunnelKey, type Host, type LocalNetwork, type TunnelSegment } from "../model/host.js";
import type { Notice } from "../model/notices.js";
import type { Port, TunnelType } from "../model/objects.js";
import { renewed } from "../model/same.js";
import type { SwitchView } from "../model/switch.js";
import { familyOf, type Ip, type Uuid } from "../model/values.js";
import { statusOn } from "../model/wiring.js";
import { tunnelPortsOn } from "../pipeline/tunnel-ports.js";

type TunnelNotice = Exclude<Notice, { kind: "dvr-macs" }>;

interface Remote {
  readonly type: TunnelType;
  networkId?: Uuid;
  table: FdbTable;
  /** The server has given its whole table at least once. */
  complete: boolean;
  /** No message can have been missed since. */
  current: boolean;
  /** While its table is being asked for: all that has come since the question. */
  heard?: TunnelNotice[];
}

const FLOODED = { floods: true, entries: [] };

function applied(table: FdbTable, notice: TunnelNotice): FdbTable {
  switch (notice.kind) {
    case "fdb-add":
    case "fdb-table":
      return withPeers(table, notice.peers);
    case "fdb-remove":
      return withoutPeers(table, notice.peers);
    case "fdb-change": {
      const { peer, before, after } = notice;
      const reduced = withoutPeers(table, [{ peer, floods: false, entries: before }]);
      return withPeers(reduced, [{ peer, floods: false, entries: after }]);
    }
    case "tunnel-delete":
      return new Map([...table].filter(([peer]) => peer !== notice.peer));
    case "tunnel-update":
      return table;
  }
}

/** Tells by `tunnelKey` whether the server has a port of that network up on this host. */
export function upOn(host: string, { ports }: Cloud): (key: string) => boolean {
  let keys: Set<string> | undefined;
  const keyOf = (port: Port | undefined): string | [] => {
    const segment = port && (statusOn(host, port) ?? "DOWN") !== "DOWN" ? port.segments.get(host) : undefined;
    return segment && isTunnel(segment) ? tunnelKey(segment) : [];
  };
  // Most passes have no network to ask about.
  return (key) => (keys ??= new Set([...ports.values()].flatMap((answer) => keyOf(lastGood(answer))))).has(key);
}

export class Peers {
  private readonly remotes = new Map<string, Remote>();
  /** Without l2population: every endpoint of each type, as a table that floods to all. */
  private readonly meshes = new Map<TunnelType, Remote>();

  constructor(private readonly settings: TunnelSettings | undefined) {
    for (const type of settings?.types ?? []) {
      this.meshes.set(type, { type, table: EMPTY_FDB, complete: false, current: false });
    }
  }

  inherit(tables: ReadonlyMap<string, FdbTable>, view: SwitchView, tunnelBridge: string): void {
    const ports = tunnelPortsOn(view.bridges.get(tunnelBridge));
    for (const [type, mesh] of this.meshes) {
      mesh.table = new Map(ports.filter((port) => port.type === type).map(({ peer }) => [peer, FLOODED]));
      for (const [key, table] of tables) {
        if (key.startsWith(`${type}/`)) this.remotes.set(key, { type, table, complete: false, current: false });
      }
    }
  }

  /** Returns whether it concerned this host. */
  hear(notice: TunnelNotice): boolean {
    const concerned = this.concernedBy(notice);
    for (const remote of concerned) {
      remote.table = this.apply(remote, remote.table, notice);
      remote.heard?.push(notice);
    }
    return concerned.length > 0;
  }

  /** Messages may have been missed. */
  doubt(): void {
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
    const heard: TunnelNotice[] = (mesh.heard = []);
    const table: FdbTable = new Map((await tunnelSync()).map((peer) => [peer, FLOODED]));
    if (mesh.heard === heard)
      this.settle(
        mesh,
        heard.reduce((so, notice) => this.apply(mesh, so, notice), table),
      );
  }

  get needsTables(): boolean {
    return this.settings?.l2population === true && [...this.remotes.values()].some(({ current }) => !current);
  }

  needsTable(segment: TunnelSegment): boolean {
    return this.settings?.l2population === true && this.remotes.get(tunnelKey(segment))?.current === false;
  }

  /**
   * Call this before asking for a network's table. Once all that the server sent in answer has been heard, `finish`
   * lets that replace what was there, after `review` has had its say on the difference.
   */
  beginQuestion(segment: TunnelSegment): (review: Review) => Promise<void> {
    const remote = this.remotes.get(tunnelKey(segment));
    const heard: TunnelNotice[] = [];
    if (remote) remote.heard = heard;
    // A change can overtake the table that was read before it, so changes go on top in whichever order they came.
    const answer = (base: FdbTable): FdbTable => heard.filter(({ kind }) => kind !== "fdb-table").reduce(applied, base);
    return async (review) => {
      if (remote?.heard !== heard) return;
      const tables = heard.filter(({ kind }) => kind === "fdb-table");
      const sent = tables.reduce(applied, EMPTY_FDB);
      const reviewed = await review(remote.table, tables.length > 0 ? answer(sent) : undefined);
      if (reviewed && remote.heard === heard) this.settle(remote, answer(reviewed));
    };
  }

  /** Whether a frame sent into this network reaches all who should hear it, as far as the server has told. */
  reaches({ segment }: LocalNetwork): boolean {
    return !isTunnel(segment) || this.of(segment)?.complete === true;
  }

  /**
   * Follows the networks of this host. One whose last port has been unplugged keeps its table and its tunnel ports
   * while it is `awaited`: the guest may be rebooting, and the server may be down by the time that it is back.
   */
  plan(
    networks: readonly LocalNetwork[],
    awaited: (key: string) => boolean = () => false,
  ): Pick<Host, "remotes" | "peers" | "peersComplete"> {
    const remotes = new Map<string, FdbTable>();
    const peers = new Map([...this.meshes].map(([type]) => [type, new Set<Ip>()]));
    let peersComplete = this.settings?.l2population === true || [...this.meshes.values()].every((it) => it.complete);
    for (const { networkId, segment } of networks) {
      if (!isTunnel(segment)) continue;
      const key = tunnelKey(segment);
      const known = this.remotes.get(key);
      // The server gives a deleted network's segmentation id to another.
      if (known && (known.networkId ?? networkId) === networkId) known.networkId = networkId;
      else this.remotes.set(key, { type: segment.type, networkId, table: EMPTY_FDB, complete: false, current: false });
      remotes.set(key, this.of(segment)?.table ?? EMPTY_FDB);
      peersComplete &&= this.of(segment)?.complete === true;
    }
    for (const [key, remote] of this.remotes) {
      if (remotes.has(key)) continue;
      // It goes on hearing changes, and its table is asked for when a port returns.
      if (awaited(key)) Object.assign(remote, { current: false, heard: undefined });
      else this.remotes.delete(key);
    }
    for (const { type, table } of (this.settings?.l2population ? this.remotes : this.meshes).values()) {
      for (const peer of table.keys()) if (this.canReach(peer)) peers.get(type)?.add(peer);
    }
    return { remotes, peers, peersComplete };
  }

  private canReach(peer: Ip): boolean {
    const localIp = this.settings?.localIp;
    return localIp !== undefined && peer !== localIp && familyOf(peer) === familyOf(localIp);
  }

  private of(segment: TunnelSegment): Remote | undefined {
    return this.settings?.l2population ? this.remotes.get(tunnelKey(segment)) : this.meshes.get(segment.type);
  }

  private concernedBy(notice: TunnelNotice): Remote[] {
    if (!this.settings?.l2population) {
      const mesh = "peers" in notice || notice.kind === "fdb-change" ? undefined : this.meshes.get(notice.type);
      return mesh ? [mesh] : [];
    }
    if ("peers" in notice) return [this.remotes.get(tunnelKey(notice)) ?? []].flat();
    const all = [...this.remotes.values()];
    if (notice.kind === "fdb-change") return all.filter(({ networkId }) => networkId === notice.networkId);
    return notice.kind === "tunnel-delete" ? all.filter(({ type }) => type === notice.type) : [];
  }

  private apply(remote: Remote, table: FdbTable, notice: TunnelNotice): FdbTable {
    const joins = notice.kind === "tunnel-update" && remote === this.meshes.get(notice.type);
    return joins ? new Map(table).set(notice.peer, FLOODED) : applied(table, notice);
  }

  private settle(remote: Remote, table: FdbTable): void {
    Object.assign(remote, { table: renewed(remote.table, table), complete: true, current: true, heard: undefined });
  }
}

/** From the table that is in use and the one that came, if any did, to the one to use. Nothing means: ask again. */
export type Review = (inUse: FdbTable, received: FdbTable | undefined) => Promise<FdbTable | undefined>;

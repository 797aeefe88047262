// Reads the server's casts about l2population and tunnel endpoints.
import * as z from "zod";
import type { Message } from "../../messaging/session.js";
import type { RemotePort, Notification } from "./fdb.js";
import { TUNNEL_TYPES } from "../../model/objects.js";
import type { Ip } from "../../model/values.js";
import { check, ip, mac, optional, usable, uuid } from "../../neutron/decode/check.js";
import { LARGEST_TUNNEL_ID } from "../../neutron/decode/network.js";

const dict = z.record(z.string(), z.unknown()).transform((fields): unknown[] => Object.entries(fields));
const entry = z.tuple([mac, ip]).transform(([address, at]): RemotePort => ({ mac: address, ip: at }));
const entries = z.array(z.unknown());
const tunnelType = z.enum(TUNNEL_TYPES);

const tunnelled = z
  .object({ network_type: tunnelType, segment_id: z.int().min(0), ports: dict })
  .refine((network) => network.segment_id <= LARGEST_TUNNEL_ID[network.network_type], "segment_id is too large");
// A host that sets l2pop_network_types makes the server announce VLAN networks too.
const untunnelled = z.object({ network_type: z.enum(["vlan", "flat", "local"]) }).transform(() => undefined);
const fdb = z.object({ fdb_entries: dict });
const fdbNetwork = z.tuple([uuid, z.union([tunnelled, untunnelled])]);
const fdbPeer = z.tuple([ip, entries]);
const fdbChange = z.object({ fdb_entries: z.object({ chg_ip: dict }) });
const changedNetwork = z.tuple([uuid, dict]);
const changedPeer = z.tuple([ip, z.object({ before: optional(entries), after: optional(entries) })]);
const tunnel = z.object({ tunnel_ip: ip, tunnel_type: tunnelType });

const readable = <T>(schema: z.ZodType<T>, items: readonly unknown[]): T[] => usable("an item", schema, items, []);

function isFlood(entry: RemotePort): boolean {
  return entry.mac === "00:00:00:00:00:00";
}

function fdbNotifications(
  kind: "fdb-add" | "fdb-remove" | "fdb-table",
  args: z.infer<typeof fdb>,
  own?: Ip,
): Notification[] {
  return readable(fdbNetwork, args.fdb_entries).flatMap(([networkId, network]) => {
    if (network === undefined) return [];
    const peers = readable(fdbPeer, network.ports)
      .filter(([peer]) => peer !== own)
      .map(([peer, listed]) => {
        const all = readable(entry, listed);
        return { peer, floods: all.some(isFlood), entries: all.filter((each) => !isFlood(each)) };
      });
    // A whole table with nobody else in it still says something.
    if (peers.length === 0 && kind !== "fdb-table") return [];
    return { kind, networkId, type: network.network_type, segmentationId: network.segment_id, peers };
  });
}

function changeNotifications(args: z.infer<typeof fdbChange>, own?: Ip): Notification[] {
  const read = (listed: readonly unknown[] = []): RemotePort[] => readable(entry, listed);
  return readable(changedNetwork, args.fdb_entries.chg_ip).flatMap(([networkId, peers]) =>
    readable(changedPeer, peers)
      .filter(([peer]) => peer !== own)
      .map(([peer, { before, after }]): Notification => ({
        kind: "fdb-change",
        networkId,
        peer,
        before: read(before),
        after: read(after),
      })),
  );
}

/** The changes in a cast, apart from those of the endpoint `own`, or why it cannot be read. A bad entry is skipped. */
export function decodeNotifications({ method, via, args }: Message, own?: Ip): Notification[] | string {
  function read<T>(schema: z.ZodType<T>, convert: (value: T) => Notification[]): Notification[] | string {
    const checked = check(schema, args);
    return checked.kind === "found" ? convert(checked.value) : checked.reason;
  }
  switch (method) {
    case "add_fdb_entries":
      return read(fdb, (value) => fdbNotifications(via === "host" ? "fdb-table" : "fdb-add", value, own));
    case "remove_fdb_entries":
      return read(fdb, (value) => fdbNotifications("fdb-remove", value, own));
    case "update_fdb_entries":
      return read(fdbChange, (value) => changeNotifications(value, own));
    case "tunnel_update":
    case "tunnel_delete": {
      const kind = method === "tunnel_update" ? "tunnel-update" : "tunnel-delete";
      return read(tunnel, ({ tunnel_ip: peer, tunnel_type: type }) => (peer === own ? [] : [{ kind, type, peer }]));
    }
    default:
      return "the method is unknown";
  }
}

const MOST_NOTIFICATIONS = 100;
const MOST_REMOVED_ENTRIES = 10_000;

function removedBy(each: Notification): number {
  if (each.kind === "fdb-change") return each.before.length;
  return each.kind === "fdb-remove" ? each.peers.reduce((sum, { entries }) => sum + 1 + entries.length, 0) : 0;
}

/** The server sends one network at a time. Each may cost as much as the host has peers, so many would stall the agent. */
export function refuseHuge(notifications: Notification[]): Notification[] {
  const removed = notifications.reduce((sum, each) => sum + removedBy(each), 0);
  if (notifications.length > MOST_NOTIFICATIONS || removed > MOST_REMOVED_ENTRIES)
    throw new RangeError("it has too many changes");
  return notifications;
}

// Reads the server's casts about l2population and tunnel endpoints.
import * as z from "zod";
import type { Message } from "../../messaging/session.js";
import type { LeftOut } from "../../model/resources.js";
import type { FdbEntry, Notification } from "./notifications.js";
import { TUNNEL_TYPES } from "../../model/objects.js";
import type { Ip } from "../../model/values.js";
import { check, ip, mac, optional, usable, uuid } from "../../neutron/decode/check.js";
import { LARGEST_TUNNEL_ID } from "../../neutron/decode/network.js";

const dict = z.record(z.string(), z.unknown()).transform((fields): unknown[] => Object.entries(fields));
const entry = z.tuple([mac, ip]).transform(([address, at]): FdbEntry => ({ mac: address, ip: at }));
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

function isFlood(entry: FdbEntry): boolean {
  return entry.mac === "00:00:00:00:00:00";
}

function fdbNotifications(
  kind: "fdb-add" | "fdb-remove" | "fdb-table",
  args: z.infer<typeof fdb>,
  own: Ip | undefined,
  leftOut: LeftOut[],
): Notification[] {
  return usable("a network", fdbNetwork, args.fdb_entries, leftOut).flatMap(([networkId, network]) => {
    if (network === undefined) return [];
    const peers = usable("a peer", fdbPeer, network.ports, leftOut)
      .filter(([peer]) => peer !== own)
      .map(([peer, listed]) => {
        const all = usable("an entry", entry, listed, leftOut);
        return { peer, floods: all.some(isFlood), entries: all.filter((each) => !isFlood(each)) };
      });
    // A whole table with nobody else in it still says something.
    if (peers.length === 0 && kind !== "fdb-table") return [];
    return { kind, networkId, type: network.network_type, segmentationId: network.segment_id, peers };
  });
}

function changeNotifications(args: z.infer<typeof fdbChange>, own: Ip | undefined, leftOut: LeftOut[]): Notification[] {
  const read = (listed: readonly unknown[] = []): FdbEntry[] => usable("an entry", entry, listed, leftOut);
  return usable("a network", changedNetwork, args.fdb_entries.chg_ip, leftOut).flatMap(([networkId, peers]) =>
    usable("a peer", changedPeer, peers, leftOut)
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

function tunnelNotifications(
  kind: "tunnel-update" | "tunnel-delete",
  args: z.infer<typeof tunnel>,
  own?: Ip,
): Notification[] {
  return args.tunnel_ip === own ? [] : [{ kind, type: args.tunnel_type, peer: args.tunnel_ip }];
}

/**
 * The notices in a cast, less what concerns the tunnel endpoint `own`, or why it cannot be read. An entry that cannot be
 * read is added to `leftOut`, and the others count.
 */
export function decodeNotifications(
  { method, via, args }: Message,
  own?: Ip,
  leftOut: LeftOut[] = [],
): Notification[] | string {
  function read<T>(schema: z.ZodType<T>, convert: (value: T) => Notification[]): Notification[] | string {
    const checked = check(schema, args);
    return checked.kind === "found" ? convert(checked.value) : checked.reason;
  }
  switch (method) {
    case "add_fdb_entries":
      return read(fdb, (value) => fdbNotifications(via === "host" ? "fdb-table" : "fdb-add", value, own, leftOut));
    case "remove_fdb_entries":
      return read(fdb, (value) => fdbNotifications("fdb-remove", value, own, leftOut));
    case "update_fdb_entries":
      return read(fdbChange, (value) => changeNotifications(value, own, leftOut));
    case "tunnel_update":
      return read(tunnel, (value) => tunnelNotifications("tunnel-update", value, own));
    case "tunnel_delete":
      return read(tunnel, (value) => tunnelNotifications("tunnel-delete", value, own));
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

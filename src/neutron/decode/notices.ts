// The casts that are not object pushes: l2population, tunnels and the distributed routers' MACs.
import * as z from "zod";
import type { Message } from "../../messaging/session.js";
import type { FdbEntry, Notice } from "../../model/notices.js";
import { TUNNEL_TYPES } from "../../model/objects.js";
import type { Ip } from "../../model/values.js";
import { check, ip, mac, optional, uuid } from "./check.js";
import { LARGEST_TUNNEL_ID } from "./network.js";

/** A dict as a list of checked pairs. */
function pairs<K, V>(key: z.ZodType<K>, value: z.ZodType<V>): z.ZodType<[K, V][]> {
  return z
    .record(z.string(), z.unknown())
    .transform((dict): unknown => Object.entries(dict))
    .pipe(z.array(z.tuple([key, value])));
}

const entries = z.array(z.tuple([mac, ip]).transform(([address, at]): FdbEntry => ({ mac: address, ip: at })));
const tunnelType = z.enum(TUNNEL_TYPES);

const fdbNetwork = z
  .object({ network_type: tunnelType, segment_id: z.int().min(0), ports: pairs(ip, entries) })
  .refine((network) => network.segment_id <= LARGEST_TUNNEL_ID[network.network_type], "segment_id is too large");
// A host that sets l2pop_network_types makes the server announce VLAN networks too.
const untunnelled = z.object({ network_type: z.enum(["vlan", "flat", "local"]) }).transform(() => undefined);
const fdb = z.object({ fdb_entries: pairs(uuid, z.union([fdbNetwork, untunnelled])) });
const change = z.object({ before: optional(entries), after: optional(entries) });
const fdbChange = z.object({ fdb_entries: z.object({ chg_ip: pairs(uuid, pairs(ip, change)) }) });
const tunnel = z.object({ tunnel_ip: ip, tunnel_type: tunnelType });

export const dvrMacs = z.array(
  z.object({ host: z.string(), mac_address: mac }).transform((each) => ({ host: each.host, mac: each.mac_address })),
);

function isFlood(entry: FdbEntry): boolean {
  return entry.mac === "00:00:00:00:00:00";
}

function fdbNotices(kind: "fdb-add" | "fdb-remove" | "fdb-table", args: z.infer<typeof fdb>, own?: Ip): Notice[] {
  return args.fdb_entries.flatMap(([networkId, network]) => {
    if (network === undefined) return [];
    const peers = network.ports
      .filter(([peer]) => peer !== own)
      .map(([peer, all]) => ({ peer, floods: all.some(isFlood), entries: all.filter((entry) => !isFlood(entry)) }));
    // A whole table with nobody else in it still says something.
    if (peers.length === 0 && kind !== "fdb-table") return [];
    return { kind, networkId, type: network.network_type, segmentationId: network.segment_id, peers };
  });
}

function changeNotices(args: z.infer<typeof fdbChange>, own?: Ip): Notice[] {
  return args.fdb_entries.chg_ip.flatMap(([networkId, peers]) =>
    peers
      .filter(([peer]) => peer !== own)
      .map(([peer, { before = [], after = [] }]): Notice => ({ kind: "fdb-change", networkId, peer, before, after })),
  );
}

function tunnelNotices(kind: "tunnel-update" | "tunnel-delete", args: z.infer<typeof tunnel>, own?: Ip): Notice[] {
  return args.tunnel_ip === own ? [] : [{ kind, type: args.tunnel_type, peer: args.tunnel_ip }];
}

const dvrUpdate = z.object({ dvr_macs: dvrMacs });

/** The notices in a cast, less what concerns the tunnel endpoint `own`, or why it cannot be read. */
export function decodeNotices({ method, via, args }: Message, own?: Ip): Notice[] | string {
  function read<T>(schema: z.ZodType<T>, convert: (value: T) => Notice[]): Notice[] | string {
    const checked = check(schema, args);
    return checked.kind === "found" ? convert(checked.value) : checked.reason;
  }
  switch (method) {
    case "add_fdb_entries":
      return read(fdb, (value) => fdbNotices(via === "host" ? "fdb-table" : "fdb-add", value, own));
    case "remove_fdb_entries":
      return read(fdb, (value) => fdbNotices("fdb-remove", value, own));
    case "update_fdb_entries":
      return read(fdbChange, (value) => changeNotices(value, own));
    case "tunnel_update":
      return read(tunnel, (value) => tunnelNotices("tunnel-update", value, own));
    case "tunnel_delete":
      return read(tunnel, (value) => tunnelNotices("tunnel-delete", value, own));
    case "dvr_mac_address_update":
      return read(dvrUpdate, (value) => [{ kind: "dvr-macs", macs: value.dvr_macs }]);
    default:
      return "the method is unknown";
  }
}

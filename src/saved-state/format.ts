// The saved state's file, version 1: a header and then changes, one JSON object a line. docs/saved-state.md explains it.
import * as z from "zod";
import type { VlanMapping } from "../model/host.js";
import type { Meter } from "../model/meter.js";
import { TUNNEL_TYPES } from "../model/objects.js";
import type { Uuid } from "../model/values.js";
import { DEAD_VLAN } from "../model/vif.js";
import { uuid } from "../neutron/decode/check.js";
import { isObject, parseJson } from "../util/json.js";

export const FORMAT = 1;

/** What had an ofport. A Neutron port is known by its id, and anything else by its name. */
export interface SavedInterface {
  readonly name: string;
  readonly port?: VlanMapping & { readonly portId: Uuid };
}

export interface Header {
  readonly format: typeof FORMAT;
  readonly serial: number;
  /** By bridge. */
  readonly cookies: Readonly<Record<string, string>>;
  /** The options that the flows depend on. */
  readonly options: Readonly<Record<string, string>>;
}

/** `null` removes. */
export type Entry =
  | readonly ["flow", bridge: string, key: string, actions: string | null]
  | readonly ["interface", bridge: string, ofport: number, SavedInterface | null]
  | readonly ["meter", bridge: string, id: number, Meter | null];

export interface Change {
  /** One more than that of the line before. */
  readonly serial: number;
  /** When the agent last heard from the server, in milliseconds since 1970. */
  readonly heardAt: number;
  readonly entries: readonly Entry[];
}

const count = z.int().nonnegative();
/** So that it stays one line of a bundle. */
const flowText = z.string().regex(/^[!-~]+$/);
const segment = z.union([
  z.object({ type: z.literal("local") }),
  z.object({ type: z.literal("flat"), physnet: z.string() }),
  z.object({ type: z.literal("vlan"), physnet: z.string(), segmentationId: count }),
  z.object({ type: z.enum(TUNNEL_TYPES), segmentationId: count }),
]);
const localVlan = z.int().min(1).lt(DEAD_VLAN);
const port = z.object({ portId: uuid, networkId: uuid, segment, localVlan });
const meter = z.object({ unit: z.enum(["kbps", "pktps"]), rate: count, burst: count });
const entry = z.union([
  z.tuple([z.literal("flow"), z.string(), flowText, flowText.nullable()]),
  z.tuple([
    z.literal("interface"),
    z.string(),
    count,
    z.object({ name: z.string(), port: port.optional() }).nullable(),
  ]),
  z.tuple([z.literal("meter"), z.string(), count, meter.nullable()]),
]);
const HEADER: z.ZodType<Header> = z.object({
  format: z.literal(FORMAT),
  serial: count,
  cookies: z.record(z.string(), z.string().regex(/^0x[0-9a-f]{1,16}$/)),
  options: z.record(z.string(), z.string()),
});
const CHANGE: z.ZodType<Change> = z.object({ serial: count, heardAt: count.max(8.64e15), entries: z.array(entry) });

/** What some entries add up to, for one bridge. */
class BridgeState {
  /** The actions, by key. */
  readonly flows = new Map<string, string>();
  /** By ofport. */
  readonly interfaces = new Map<number, SavedInterface>();
  readonly meters = new Map<number, Meter>();
}

export class Contents {
  private readonly bridges = new Map<string, BridgeState>();

  of(bridge: string): BridgeState {
    const state = this.bridges.get(bridge) ?? new BridgeState();
    this.bridges.set(bridge, state);
    return state;
  }

  apply([kind, bridge, key, value]: Entry): void {
    const put = <K, V>(map: Map<K, V>, at: K, next: V | null): unknown => (next ? map.set(at, next) : map.delete(at));
    if (kind === "flow") put(this.of(bridge).flows, key, value);
    else if (kind === "interface") put(this.of(bridge).interfaces, key, value);
    else put(this.of(bridge).meters, key, value);
  }
}

export interface SavedState extends Header, Omit<Change, "entries"> {
  readonly contents: Contents;
}

/** Returns why the text is of no use, if it is not. A last line without its end was never installed, and is left out. */
export function parseSavedState(text: string): SavedState | string {
  const [first, ...rest] = text.split("\n").slice(0, -1).map(parseJson);
  if (isObject(first) && typeof first.format === "number" && first.format > FORMAT)
    return `it has format ${first.format}, from a later release`;
  const header = HEADER.safeParse(first).data;
  if (!header) return "its first line is damaged";
  const state = { ...header, heardAt: 0, contents: new Contents() };
  for (const [index, line] of rest.entries()) {
    const change = CHANGE.safeParse(line).data;
    if (change?.serial !== ++state.serial) return `its line ${index + 2} is damaged`;
    state.heardAt = change.heardAt;
    for (const each of change.entries) state.contents.apply(each);
  }
  return state;
}

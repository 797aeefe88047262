// Typed flows and their text. Every value is an integer or has passed a check in model/values.ts.
import type { Cidr, Family, Ip, Mac, Uuid } from "../../model/values.js";
import { familyOf, isEverywhere, literal, parseMac } from "../../model/values.js";
import { OFPORT_LOCAL } from "../../model/vif.js";
import type { Action } from "./actions.js";

export interface Masked<T> {
  readonly value: T;
  readonly mask: T;
}

export type Register = "reg0" | "reg1" | "reg2" | "reg3" | "reg4" | "reg5" | "reg6" | "reg7";
/** 128 bits: wide enough for a Neutron id. */
export type WideRegister = "xxreg2" | "xxreg3";
type Bits = number | Masked<number>;
type CtFlag = `${"+" | "-"}${"trk" | "new" | "est" | "rel" | "rpl" | "inv"}`;

type Fields = Record<"in_port" | "tun_id" | "dl_vlan" | "dl_type" | "nw_proto" | "ct_nw_proto", number> &
  Record<"icmp_type" | "icmp_code" | "arp_op" | "pkt_mark", number> &
  Record<"tcp_flags", Bits> &
  Record<Register | "metadata" | "vlan_tci" | "tp_src" | "tp_dst" | "ct_tp_src" | "ct_tp_dst", Bits> &
  Record<WideRegister, Uuid | 0> &
  Record<"dl_src" | "dl_dst" | "arp_tha", Mac | Masked<Mac>> &
  Record<`${"" | "ct_"}${"nw" | "ipv6"}_${"src" | "dst"}` | "arp_spa" | "arp_tpa" | "nd_target", Cidr> &
  Record<"ip_frag", "no" | "later"> &
  Record<"ct_state", readonly CtFlag[]>;

/** Open vSwitch's own field names. A field that is `undefined` matches anything. */
export type Match = Readonly<Partial<Fields>>;

export interface Table {
  readonly id: number;
  readonly name: string;
}

export interface Flow {
  readonly bridge: string;
  readonly table: Table;
  /** Table, priority and match: what makes two flows the same flow to the switch. */
  readonly key: string;
  readonly actions: string;
  readonly purpose: string;
}

export const EtherType = { ipv4: 0x0800, arp: 0x0806, rarp: 0x8035, ipv6: 0x86dd } as const;
export const Protocol = { icmp: 1, tcp: 6, udp: 17, icmpv6: 58, sctp: 132 } as const;
export const Icmpv6 = {
  listenerQuery: 130,
  listenerReport: 131,
  listenerDone: 132,
  listenerReportV2: 143,
  routerSolicitation: 133,
  routerAdvertisement: 134,
  neighbourSolicitation: 135,
  neighbourAdvertisement: 136,
} as const;
export const FAMILIES = [4, 6] as const;

const GROUP_BIT = literal(parseMac, "01:00:00:00:00:00");
export const BROADCAST = literal(parseMac, "ff:ff:ff:ff:ff:ff");
export const MULTICAST: Masked<Mac> = { value: GROUP_BIT, mask: GROUP_BIT };
export const UNICAST: Masked<Mac> = { value: literal(parseMac, "00:00:00:00:00:00"), mask: GROUP_BIT };
export const VLAN_PRESENT = 0x1000;
export const VLAN_ID_BITS = 0x0fff;
export const UNTAGGED: Masked<number> = { value: 0, mask: 0x1fff };
/** Untagged, or tagged for priority alone: what an access port accepts. */
export const NO_VLAN_ID: Masked<number> = { value: 0, mask: VLAN_ID_BITS };

export function ipMatch(family: Family): Match {
  return { dl_type: family === 4 ? EtherType.ipv4 : EtherType.ipv6 };
}

/** A bit that `setFlag` sets. */
export function flagMatch(flag: number, on = true): Match {
  return { metadata: { value: on ? flag : 0, mask: flag } };
}

export function icmpv6Match(type: number): Match {
  return { dl_type: EtherType.ipv6, nw_proto: Protocol.icmpv6, icmp_type: type };
}

const DHCP_PORTS = { 4: { client: 68, server: 67 }, 6: { client: 546, server: 547 } } as const;

export function dhcpMatch(family: Family, from: "client" | "server"): Match {
  const ports = DHCP_PORTS[family];
  const to = from === "client" ? "server" : "client";
  return { ...ipMatch(family), nw_proto: Protocol.udp, tp_src: ports[from], tp_dst: ports[to] };
}

/** An address of the packet, or with the prefix `ct_` of the packet that opened its connection. */
export function addressMatch(end: "src" | "dst", cidr: Cidr, prefix: "" | "ct_" = ""): Match {
  const family = familyOf(cidr);
  return { ...ipMatch(family), [`${prefix}${family === 4 ? "nw" : "ipv6"}_${end}`]: cidr };
}

/** The fewest value and mask pairs that cover a range of ports. */
export function portRange(min: number, max: number): (Bits | undefined)[] {
  const blocks: (Bits | undefined)[] = [];
  for (let first = min; first <= max;) {
    let size = first === 0 ? 0x10000 : first & -first;
    while (first + size - 1 > max) size /= 2;
    if (size === 0x10000) blocks.push(undefined);
    else blocks.push(size === 1 ? first : { value: first, mask: 0x10000 - size });
    first += size;
  }
  return blocks;
}

export function integerText(value: number): string {
  if (!Number.isSafeInteger(value) || value < 0) throw new RangeError(`${value} cannot stand in a flow`);
  return String(value);
}

export function wideText(value: Uuid | 0): string {
  return value === 0 ? "0" : `0x${value.replaceAll("-", "")}`;
}

export function cookieText(cookie: bigint): string {
  return `0x${cookie.toString(16)}`;
}

export function scalarText(value: number | Mac | Ip | Cidr): string {
  return typeof value === "number" ? integerText(value) : value;
}

function valueText(name: string, value: Fields[keyof Fields]): string | undefined {
  if (name === "in_port" && value === OFPORT_LOCAL) return "LOCAL";
  if (name.startsWith("xxreg")) return wideText(value as Uuid | 0);
  if (typeof value === "number") return integerText(value);
  // To the switch, a /0 is the same flow as no address at all.
  if (typeof value === "string") return isEverywhere(value as Cidr) ? undefined : value;
  return "mask" in value ? `${scalarText(value.value)}/${scalarText(value.mask)}` : value.join("");
}

/** Sorted, so that equal matches have equal text. */
export function matchText(match: Match): string[] {
  const fields: string[] = [];
  for (const name of Object.keys(match).sort() as (keyof Match)[]) {
    const value = match[name];
    const text = value === undefined ? undefined : valueText(name, value);
    if (text !== undefined) fields.push(`${name}=${text}`);
  }
  return fields;
}

export type FlowMaker = (table: Table, priority: number, match: Match, actions: readonly Action[]) => Flow;

/** Makes flows of one bridge for one purpose. No actions means drop. */
export function flowsFor(bridge: string, purpose: string): FlowMaker {
  return (table, priority, match, actions) => ({
    bridge,
    table,
    key: [`table=${table.id}`, `priority=${priority}`, ...matchText(match)].join(","),
    actions: actions.join(",") || "drop",
    purpose,
  });
}

export function flowText(flow: Flow, cookie: bigint): string {
  return `cookie=${cookieText(cookie)},${flow.key},actions=${flow.actions}`;
}

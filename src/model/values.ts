// Flow text is made only from these types, and the only way to get one is to pass its check.
import ipaddr from "ipaddr.js";

declare const checked: unique symbol;
type Checked<Name extends string> = string & { readonly [checked]: Name };

/** Lower case, with hyphens. */
export type Uuid = Checked<"uuid">;
/** Lower case, with colons. */
export type Mac = Checked<"mac">;
/** In canonical spelling, so that equal addresses are equal strings. */
export type Ip = Checked<"ip">;
/** A canonical network address and its prefix length. */
export type Cidr = Checked<"cidr">;
export type Family = 4 | 6;

export function parseUuid(text: string): Uuid | undefined {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(text) ? (text.toLowerCase() as Uuid) : undefined;
}

/** Takes each spelling that Neutron stores: colons, hyphens, dots, or bare digits. */
export function parseMac(text: string): Mac | undefined {
  const octets = /^[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}$/i.test(text)
    ? text.split(/[:-]/)
    : /^[0-9a-f]{4}([.:-]?[0-9a-f]{4}){2}$/i.test(text) && text.match(/[0-9a-f]{2}/gi);
  if (!octets) return undefined;
  return octets.map((octet) => octet.toLowerCase().padStart(2, "0")).join(":") as Mac;
}

const OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const DOTTED_QUAD = new RegExp(`^${OCTET}(\\.${OCTET}){3}$`);

export function parseIp(text: string): Ip | undefined {
  if (DOTTED_QUAD.test(text)) return text as Ip;
  if (text.includes("%") || !ipaddr.IPv6.isValid(text)) return undefined;
  return ipaddr.IPv6.parse(text).toRFC5952String() as Ip;
}

/** A bare address is a network of one. Host bits are cleared. */
export function parseCidr(text: string): Cidr | undefined {
  const [address = "", length, ...rest] = text.split("/");
  const ip = parseIp(address);
  if (ip === undefined || rest.length > 0) return undefined;
  if (length === undefined) return hostCidr(ip);
  const bits = Number(length);
  if (!/^\d{1,3}$/.test(length) || bits > width(ip)) return undefined;
  const kind = familyOf(ip) === 4 ? ipaddr.IPv4 : ipaddr.IPv6;
  return `${kind.networkAddressFromCIDR(`${ip}/${bits}`).toString()}/${bits}` as Cidr;
}

export function familyOf(address: Ip | Cidr): Family {
  return address.includes(":") ? 6 : 4;
}

function width(address: Ip | Cidr): number {
  return familyOf(address) === 4 ? 32 : 128;
}

export function hostCidr(ip: Ip): Cidr {
  return `${ip}/${width(ip)}` as Cidr;
}

/** The one address of a /32 or /128. */
export function soleAddress(cidr: Cidr): Ip | undefined {
  return cidr.endsWith(`/${width(cidr)}`) ? (cidr.slice(0, cidr.indexOf("/")) as Ip) : undefined;
}

export function isEverywhere(cidr: Cidr): boolean {
  return cidr.endsWith("/0");
}

export function bytesOf(ip: Ip): number[] {
  return ipaddr.parse(ip).toByteArray();
}

/** The EUI-64 link-local address that a guest derives from its MAC. */
export function linkLocal(mac: Mac): Ip {
  const [first = 0, ...rest] = mac.split(":").map((octet) => parseInt(octet, 16));
  const suffix = [first ^ 2, ...rest.slice(0, 2), 0xff, 0xfe, ...rest.slice(2)];
  return new ipaddr.IPv6([0xfe, 0x80, 0, 0, 0, 0, 0, 0, ...suffix]).toRFC5952String() as Ip;
}

/** For constants in the source. Throws where the parser would answer `undefined`. */
export function literal<T>(parse: (text: string) => T | undefined, text: string): T {
  const value = parse(text);
  if (value === undefined) throw new TypeError(`bad literal: ${text}`);
  return value;
}

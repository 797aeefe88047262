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

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

/** Python reads the digits of every script, and Neutron stores them as they came. */
function withAsciiDigits(text: string): string {
  return text.replace(/(?![0-9])\p{Nd}/gu, (digit) => {
    // Unicode keeps each script's digits together and in order, from zero.
    const code = digit.codePointAt(0) ?? 0;
    let first = code;
    while (/\p{Nd}/u.test(String.fromCodePoint(first - 1))) first--;
    return String((code - first) % 10);
  });
}

export function parseUuid(text: string): Uuid | undefined {
  if (UUID.test(text)) return text.toLowerCase() as Uuid;
  const ascii = withAsciiDigits(text);
  return UUID.test(ascii) ? (ascii.toLowerCase() as Uuid) : undefined;
}

/** The forms that netaddr reads. A short word has leading zeros. */
const MAC_FORMS = [
  /^[0-9a-f]{1,2}([:-])[0-9a-f]{1,2}(\1[0-9a-f]{1,2}){4}$/i,
  /^[0-9a-f]{1,4}([:.-])[0-9a-f]{1,4}\1[0-9a-f]{1,4}$/i,
  /^[0-9a-f]{5,6}[:-][0-9a-f]{5,6}$/i,
  /^[0-9a-f]{11,12}$/i,
];

/** Takes each spelling that Neutron stores. */
export function parseMac(text: string): Mac | undefined {
  if (!MAC_FORMS.some((form) => form.test(text))) return undefined;
  const words = text.toLowerCase().split(/[:.-]/);
  const digits = words.map((word) => word.padStart(12 / words.length, "0")).join("");
  return digits.match(/../g)?.join(":") as Mac;
}

/** A number from 0 to `most` as Python's `int` reads it: with spaces, a sign, underscores, and any script's digits. */
export function parseNumber(text: string, most: number): number | undefined {
  if (!/^\s*[+-]?\p{Nd}+(_\p{Nd}+)*\s*$/u.test(text)) return undefined;
  const number = Number(withAsciiDigits(text).replaceAll("_", ""));
  return number >= 0 && number <= most ? Math.abs(number) : undefined;
}

const OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const DOTTED_QUAD = new RegExp(`^${OCTET}(\\.${OCTET}){3}$`);

export function parseIp(text: string): Ip | undefined {
  if (DOTTED_QUAD.test(text)) return text as Ip;
  // ipaddr.js would take ::1.2.3.4 for ::ffff:1.2.3.4.
  const hex = text.replace(/(?<=:)[\d.]+$/, (tail) =>
    DOTTED_QUAD.test(tail) ? ipaddr.IPv4.parse(tail).toIPv4MappedAddress().toNormalizedString().slice(15) : tail,
  );
  if (!/^[0-9a-f:]+$/i.test(hex)) return undefined;
  try {
    return ipaddr.IPv6.parse(hex).toRFC5952String() as Ip;
  } catch {
    return undefined;
  }
}

/** In a network, netaddr reads each octet as decimal, and takes those that are missing at the end for 0. */
function parseShortIpv4(text: string): Ip | undefined {
  const octets = text.split(".").map((octet) => parseNumber(octet, 255));
  if (octets.length > 4 || octets.includes(undefined)) return undefined;
  return [...octets, 0, 0, 0].slice(0, 4).join(".") as Ip;
}

/** A number, a netmask or a hostmask. */
function parseLength(text: string, of: Ip): number | undefined {
  if (!/[.:]/.test(text)) return parseNumber(text, width(of));
  const mask = parseIp(text);
  if (mask === undefined || familyOf(mask) !== familyOf(of)) return undefined;
  const lengthOf = (bytes: number[]): number | null => ipaddr.fromByteArray(bytes).prefixLengthFromSubnetMask();
  return lengthOf(bytesOf(mask)) ?? lengthOf(bytesOf(mask).map((byte) => byte ^ 0xff)) ?? undefined;
}

/** Takes each spelling that Neutron stores. A bare address is a network of one. Host bits are cleared. */
export function parseCidr(text: string): Cidr | undefined {
  const [address = "", length, ...rest] = text.split("/");
  const ip = parseIp(address) ?? parseShortIpv4(address);
  if (ip === undefined || rest.length > 0) return undefined;
  if (length === undefined || length === String(width(ip))) return hostCidr(ip);
  const bits = parseLength(length, ip);
  if (bits === undefined) return undefined;
  const bytes = bytesOf(ip).map((byte, i) => byte & (0xff00 >> Math.min(Math.max(bits - 8 * i, 0), 8)));
  return `${ipaddr.fromByteArray(bytes).toString()}/${bits}` as Cidr;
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

/** Multicast or broadcast. */
export function isGroupMac(mac: Mac): boolean {
  return (parseInt(mac.slice(0, 2), 16) & 1) === 1;
}

export function covers(cidr: Cidr, ip: Ip): boolean {
  return familyOf(cidr) === familyOf(ip) && ipaddr.parse(ip).match(ipaddr.parseCIDR(cidr));
}

/** The MAC that a multicast address or 255.255.255.255 is sent to. */
export function groupMacOf(ip: Ip): Mac | undefined {
  const bytes = bytesOf(ip);
  const [first = 0, second = 0] = bytes;
  const mac = (...octets: number[]): Mac => octets.map((octet) => octet.toString(16).padStart(2, "0")).join(":") as Mac;
  if (familyOf(ip) === 6) return first === 0xff ? mac(0x33, 0x33, ...bytes.slice(12)) : undefined;
  if (ip === "255.255.255.255") return mac(...bytes, 0xff, 0xff);
  return first >> 4 === 0xe ? mac(0x01, 0x00, 0x5e, second & 0x7f, ...bytes.slice(2)) : undefined;
}

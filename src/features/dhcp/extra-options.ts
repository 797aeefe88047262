// A port's extra_dhcp_opts. Neutron passes them to dnsmasq as they are, so tenants write them in dnsmasq's notation.
import { familyOf, parseCidr, parseIp, type Family } from "../../model/values.js";
import { encodeIps, encodeName, encodeRoute, uint, type Option } from "./tlv.js";

/** Nothing, if the text is no such value. */
type Encoder = (text: string, family: Family) => Buffer | undefined;

/** Not an option, but a field of the message. dnsmasq gives it this code too. */
export const NEXT_SERVER = 255;

const itemsOf = (text: string): string[] => text.split(",").map((item) => item.trim());
const whole = (parts: readonly (Buffer | undefined)[]): Buffer | undefined =>
  parts.every((part) => part !== undefined) ? Buffer.concat(parts) : undefined;

const address: Encoder = (text, family) => {
  const ip = parseIp(text.replace(/^\[(.*)\]$/, "$1"));
  return ip && familyOf(ip) === family ? encodeIps(ip) : undefined;
};
const addresses: Encoder = (text, family) => whole(itemsOf(text).map((item) => address(item, family)));
const string: Encoder = (text) => Buffer.from(text.replace(/^"(.*)"$/, "$1"));
const names: Encoder = (text) => whole(itemsOf(text).map(encodeName));
const hex: Encoder = (text) =>
  /^[0-9a-f]{1,2}(:[0-9a-f]{1,2})+$/i.test(text)
    ? Buffer.from(text.split(":").map((byte) => parseInt(byte, 16)))
    : undefined;

function number(bytes: 1 | 2 | 4): Encoder {
  return (text) => (/^\d+$/.test(text) && Number(text) < 256 ** bytes ? uint(bytes, Number(text)) : undefined);
}

const routes: Encoder = (text) => {
  const items = itemsOf(text);
  const pairs = Array.from({ length: Math.ceil(items.length / 2) }, (_, i) => {
    const [destination, nexthop] = [parseCidr(items[2 * i] ?? ""), parseIp(items[2 * i + 1] ?? "")];
    if (!destination || !nexthop || familyOf(destination) !== 4 || familyOf(nexthop) !== 4) return undefined;
    return encodeRoute(destination, nexthop);
  });
  return whole(pairs);
};

/** RFC 5908 puts each address in a sub-option. */
const ntpServers: Encoder = (text) => whole(itemsOf(text).flatMap((item) => [uint(2, 1, 16), address(item, 6)]));

/** For a code without a name, the form of the value decides. */
const guess: Encoder = (text, family) =>
  [addresses, hex, number(1), number(2), number(4), string].map((encode) => encode(text, family)).find(Boolean);

const KNOWN: Record<Family, readonly (readonly [name: string, code: number, encode: Encoder])[]> = {
  4: [
    ["netmask", 1, address],
    ["router", 3, addresses],
    ["dns-server", 6, addresses],
    ["log-server", 7, addresses],
    ["hostname", 12, string],
    ["domain-name", 15, string],
    ["root-path", 17, string],
    ["ip-forward-enable", 19, number(1)],
    ["default-ttl", 23, number(1)],
    ["mtu", 26, number(2)],
    ["broadcast", 28, address],
    ["static-route", 33, addresses],
    ["nis-domain", 40, string],
    ["nis-server", 41, addresses],
    ["ntp-server", 42, addresses],
    ["netbios-ns", 44, addresses],
    ["netbios-nodetype", 46, number(1)],
    ["lease-time", 51, number(4)],
    ["t1", 58, number(4)],
    ["t2", 59, number(4)],
    ["tftp-server", 66, string],
    ["bootfile-name", 67, string],
    ["domain-search", 119, names],
    ["classless-static-route", 121, routes],
    ["tftp-server-address", 150, addresses],
    ["ms-classless-static-route", 249, routes],
    ["server-ip-address", NEXT_SERVER, address],
  ],
  6: [
    ["dns-server", 23, addresses],
    ["domain-search", 24, names],
    ["sntp-server", 31, addresses],
    ["information-refresh-time", 32, number(4)],
    ["ntp-server", 56, ntpServers],
    ["bootfile-url", 59, string],
  ],
};

/** These belong to the protocol itself. */
const RESERVED: Record<Family, readonly number[]> = { 4: [0, 50, 52, 53, 54], 6: [0, 1, 2, 3, 4, 5, 13, 25] };

/** The option, or why it cannot be sent. An empty value stands for no such option. */
export function encodeExtraOption(name: string, value: string, family: Family): Option | string {
  const key = name.toLowerCase().replace(/^option6?:/, "");
  const numbered = /^\d{1,5}$/.test(key) ? Number(key) : undefined;
  const [, code = numbered, encode = guess] = KNOWN[family].find(([each, n]) => each === key || n === numbered) ?? [];
  if (code === undefined) return "holdfast does not know this name. Give the option's number, without a tag";
  if (RESERVED[family].includes(code) || code > (family === 4 ? 0xff : 0xffff)) return "no port may set this option";
  const encoded = value.trim() === "" ? Buffer.alloc(0) : encode(value.trim(), family);
  return encoded ? [code, encoded] : "its value does not have the form of this option";
}

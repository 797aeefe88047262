import ipaddr from "ipaddr.js";

export type Family = 4 | 6;

export const familyOf = (address: string): Family => (address.includes(":") ? 6 : 4);
export const ipBytes = (ip: string): Buffer => Buffer.from(ipaddr.parse(ip).toByteArray());
export const macBytes = (mac: string): Buffer => Buffer.from(mac.replaceAll(":", ""), "hex");

/** The ends of a prefix and their neighbours. A bare address is a prefix of one. */
export function edgesOf(cidr: string): { inside: string[]; outside: string[] } {
  const [ip, length] = cidr.split("/") as [string, string?];
  const width = familyOf(ip) === 4 ? 32 : 128;
  if (length === "0") return { inside: [width === 32 ? "203.0.113.77" : "2001:db8:77::77"], outside: [] };
  const size = 1n << BigInt(width - Number(length ?? width));
  const first = (BigInt(`0x${ipBytes(ip).toString("hex")}`) / size) * size;
  const text = (value: bigint) =>
    ipaddr.fromByteArray([...Buffer.from(value.toString(16).padStart(width / 4, "0"), "hex")]).toString();
  return { inside: [first, first + size - 1n].map(text), outside: [first - 1n, first + size].map(text) };
}

export function contains(cidr: string, ip: string): boolean {
  if (familyOf(cidr) !== familyOf(ip)) return false;
  return ipaddr.parse(ip).match(ipaddr.parseCIDR(cidr.includes("/") ? cidr : `${cidr}/${ipBytes(cidr).length * 8}`));
}

export function linkLocalOf(mac: string): string {
  const [first, ...rest] = macBytes(mac);
  const suffix = [first! ^ 2, ...rest.slice(0, 2), 0xff, 0xfe, ...rest.slice(2)];
  return ipaddr.fromByteArray([0xfe, 0x80, 0, 0, 0, 0, 0, 0, ...suffix]).toString();
}

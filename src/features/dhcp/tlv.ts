// The options of DHCPv4 and DHCPv6, and the values in them.
import { bytesOf, type Cidr, type Ip, type Mac } from "../../model/values.js";

export type Option = readonly [code: number, value: Buffer];

const [PAD, END] = [0, 255];
const LONGEST_V4 = 255;

export function uint(bytes: 1 | 2 | 4, ...values: number[]): Buffer {
  const buffer = Buffer.alloc(bytes * values.length);
  values.forEach((value, i) => buffer.writeUIntBE(value, bytes * i, bytes));
  return buffer;
}

export function encodeIps(...addresses: readonly Ip[]): Buffer {
  return Buffer.from(addresses.flatMap(bytesOf));
}

export function encodeMac(mac: Mac): Buffer {
  return Buffer.from(mac.replaceAll(":", ""), "hex");
}

export function splitCidr(cidr: Cidr): [network: Ip, length: number] {
  const [network, length] = cidr.split("/");
  return [network as Ip, Number(length)];
}

/** One route of RFC 3442. */
export function encodeRoute(destination: Cidr, nexthop: Ip): Buffer {
  const [network, length] = splitCidr(destination);
  return Buffer.from([length, ...bytesOf(network).slice(0, Math.ceil(length / 8)), ...bytesOf(nexthop)]);
}

/** As DNS writes it. Nothing, if it is no domain name. */
export function encodeName(name: string): Buffer | undefined {
  const labels = name.replace(/\.$/, "").split(".");
  if (name.length > 253 || !labels.every((label) => /^[\w-]{1,63}$/.test(label))) return undefined;
  return Buffer.concat([...labels.flatMap((label) => [uint(1, label.length), Buffer.from(label)]), uint(1, 0)]);
}

/** A long value is split over several options, as RFC 3396 has it. The end option is not written. */
export function encodeV4(options: Iterable<Option>): Buffer {
  const parts: Buffer[] = [];
  for (const [code, value] of options) {
    for (let at = 0; at === 0 || at < value.length; at += LONGEST_V4) {
      const part = value.subarray(at, at + LONGEST_V4);
      parts.push(uint(1, code, part.length), part);
    }
  }
  return Buffer.concat(parts);
}

/** Nothing, if an option is cut short. */
export function decodeV4(bytes: Buffer): Map<number, Buffer> | undefined {
  const options = new Map<number, Buffer>();
  for (let at = 0; at < bytes.length && bytes[at] !== END; at++) {
    const code = bytes.readUInt8(at);
    if (code === PAD) continue;
    const length = bytes[at + 1];
    if (length === undefined || at + 2 + length > bytes.length) return undefined;
    const [before, value] = [options.get(code), bytes.subarray(at + 2, at + 2 + length)];
    options.set(code, before ? Buffer.concat([before, value]) : value);
    at += 1 + length;
  }
  return options;
}

export function encodeV6(options: Iterable<Option>): Buffer {
  return Buffer.concat([...options].flatMap(([code, value]) => [uint(2, code, value.length), value]));
}

/** Nothing, if an option is cut short. A code may come more than once. */
export function decodeV6(bytes: Buffer): Option[] | undefined {
  const options: Option[] = [];
  for (let at = 0; at < bytes.length;) {
    const end = at + 4 > bytes.length ? Infinity : at + 4 + bytes.readUInt16BE(at + 2);
    if (end > bytes.length) return undefined;
    options.push([bytes.readUInt16BE(at), bytes.subarray(at + 4, end)]);
    at = end;
  }
  return options;
}

export function valuesOf(options: readonly Option[], wanted: number): Buffer[] {
  return options.flatMap(([code, value]) => (code === wanted ? [value] : []));
}

// The types of options: oslo.config's own, narrowed to what is safe to hand to the switch.
import { type Ip, parseIp } from "../model/values.js";
import { BadValue } from "./problem.js";

/** Throws BadValue, whose message continues "the value ...". */
export type Type<T> = (text: string) => T;

export const text: Type<string> = (value) => {
  if (value === "") throw new BadValue("is empty", "Give a value, or remove the line");
  if (value.includes("\n")) throw new BadValue("runs on into the indented line below", "Remove that line's indent");
  if (/(?!\t)[\p{Cc}\uFFFD]/u.test(value)) throw new BadValue("is not printable UTF-8", "Type the value again");
  return value;
};

export const boolean: Type<boolean> = (value) => {
  if (/^(true|1|on|yes)$/i.test(value)) return true;
  if (/^(false|0|off|no)$/i.test(value)) return false;
  throw new BadValue("is not a boolean", "Write true or false");
};

function numeric(kind: string, pattern: RegExp, min: number, max: number): Type<number> {
  return (value) => {
    // Python allows an underscore between digits.
    const digits = value.trim().replace(/(?<=\d)_(?=\d)/g, "");
    const parsed = Number(digits) + 0;
    if (pattern.test(digits) && parsed >= min && parsed <= max) return parsed;
    const range = max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`;
    throw new BadValue(pattern.test(digits) ? "is out of range" : `is not ${kind}`, `Give ${kind} ${range}`);
  };
}

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): Type<number> {
  return numeric("a whole number", /^[+-]?\d+$/, min, max);
}

export function float(min: number, max = Number.MAX_SAFE_INTEGER): Type<number> {
  return numeric("a number", /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i, min, max);
}

/** A longer time would overflow Node's timers, which then fire at once. */
export const MAX_SECONDS = 1_000_000;
export const port = integer(1, 65535);

export function choice<const T extends string>(...choices: readonly T[]): Type<T> {
  return (value) => {
    const chosen = choices.find((candidate) => candidate.toLowerCase() === value.toLowerCase());
    if (chosen === undefined) throw new BadValue("is not supported", `Choose from ${choices.join(", ")}`);
    return chosen;
  };
}

export function optional<T>(type: Type<T>): Type<T | undefined> {
  return (value) => (value === "" ? undefined : type(value));
}

export function list<T>(type: Type<T>): Type<T[]> {
  return (value) =>
    value
      .split(",")
      .map((item) => item.trim())
      .filter((item) => item !== "")
      .map((item) => {
        try {
          return type(item);
        } catch (error) {
          throw error instanceof BadValue ? new BadValue(error.message, error.fix, item) : error;
        }
      });
}

/** `key:value,key:value`. The argument `form` shows the operator one pair. */
export function dictionary<T>(form: string, type: (value: string, key: string) => T): Type<Map<string, T>> {
  return (value) => {
    const pairs = new Map<string, T>();
    for (const item of list(text)(value)) {
      const colon = item.indexOf(":");
      const key = item.slice(0, colon).trim();
      if (colon < 1) throw new BadValue("is not a list of pairs", `Write ${form}, with commas between pairs`);
      if (pairs.has(key)) throw new BadValue("has a key twice", "Remove one of the two");
      pairs.set(key, type(item.slice(colon + 1).trim(), key));
    }
    return pairs;
  };
}

export const ip: Type<Ip> = (value) => {
  const parsed = parseIp(value);
  if (parsed === undefined) throw new BadValue("is not an IP address", "Give one address, without a prefix length");
  return parsed;
};

export const host: Type<string> = (value) => {
  if (parseIp(value) !== undefined || /^\w[\w.-]{0,253}$/.test(value)) return value;
  throw new BadValue("is not a host name or an IP address", "Use letters, digits, dots and hyphens");
};

/** `HOST:PORT`, with an IPv6 address in brackets. */
export function endpoint(defaultPort?: number): Type<{ host: string; port: number }> {
  return (value) => {
    const [, bracketed, bare, digits] = /^(?:\[(.*)\]|([^:]*))(?::([^:]*))?$/.exec(value) ?? [];
    const name = bracketed ?? bare;
    const number = digits ? port(digits) : defaultPort;
    if (!name || number === undefined) throw new BadValue("is not HOST:PORT", "Write 192.0.2.1:PORT or [::1]:PORT");
    return { host: host(name), port: number };
  };
}

/** The name of a bridge or port. It becomes an argument of ovs-ofctl and part of a socket's path. */
export const deviceName: Type<string> = (value) => {
  if (/^\w[\w.+-]{0,63}$/.test(value)) return value;
  throw new BadValue(
    "is not usable as the name of a bridge or port",
    "Start the name with a letter or digit, and go on with letters, digits, dots, hyphens and underscores",
  );
};

// The kinds of column, as `monitor_cond` sends them (ovsdb-server(7), section 4.1.14).

import type { StringMap } from "../../model/switch.js";
import { OvsdbError } from "./errors.js";
import { excerpt, isList } from "../../util/json.js";

/** A new row is a difference from the empty one, so one function reads both. */
export interface Column<T> {
  readonly empty: T;
  patch(old: T, difference: unknown): T;
}

type Atom<T> = (json: unknown) => T;

function refuse(wanted: string, json: unknown): never {
  throw new OvsdbError(`expected ${wanted}, got ${excerpt(json)}`);
}

export const text: Atom<string> = (json) => (typeof json === "string" ? json : refuse("a string", json));
export const flag: Atom<boolean> = (json) => (typeof json === "boolean" ? json : refuse("a boolean", json));
export const integer: Atom<number> = (json) =>
  typeof json === "number" && Number.isInteger(json) ? json : refuse("an integer", json);
export const reference: Atom<string> = (json) =>
  isList(json) && json[0] === "uuid" ? text(json[1]) : refuse("a uuid", json);

function members(json: unknown): readonly unknown[] {
  return isList(json) && json[0] === "set" && isList(json[1]) ? json[1] : [json];
}

export function scalar<T>(atom: Atom<T>, empty: T): Column<T> {
  return { empty, patch: (_old, json) => atom(json) };
}

export function optional<T>(atom: Atom<T>): Column<T | undefined> {
  return { empty: undefined, patch: (_old, json) => members(json).map(atom)[0] };
}

/** The difference lists the members that came or went. They are kept sorted, as a snapshot has them. */
export function setOf<T extends string | number>(atom: Atom<T>): Column<readonly T[]> {
  return {
    empty: [],
    patch(old, json) {
      const toggled = new Set(members(json).map(atom));
      const kept = old.filter((member) => !toggled.delete(member));
      return [...kept, ...toggled].sort((a, b) => (a < b ? -1 : 1));
    },
  };
}

/** A pair of the difference removes its key if it repeats the old value, and otherwise sets it. */
function patchPairs<K, V>(old: Iterable<readonly [K, V]>, json: unknown, key: Atom<K>, value: Atom<V>): Map<K, V> {
  const pairs = isList(json) && json[0] === "map" && isList(json[1]) ? json[1] : refuse("a map", json);
  const map = new Map(old);
  for (const pair of pairs) {
    if (!isList(pair)) refuse("a pair", pair);
    const [k, v] = [key(pair[0]), value(pair[1])];
    if (map.get(k) === v) map.delete(k);
    else map.set(k, v);
  }
  return map;
}

export function mapOf<K, V>(key: Atom<K>, value: Atom<V>): Column<ReadonlyMap<K, V>> {
  return { empty: new Map(), patch: (old, json) => patchPairs(old, json, key, value) };
}

/** Without a prototype, so that `__proto__` and `constructor` are keys like any other. */
function stringMapOf(pairs: Iterable<readonly [string, string]>): StringMap {
  return Object.setPrototypeOf(Object.fromEntries(pairs), null) as StringMap;
}

export const stringMap: Column<StringMap> = {
  empty: stringMapOf([]),
  patch: (old, json) => stringMapOf(patchPairs(Object.entries(old), json, text, text)),
};

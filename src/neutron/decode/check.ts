// The checks that all decoders share.
import * as z from "zod";
import type { Answer, LeftOut } from "../../model/resources.js";
import { parseCidr, parseIp, parseMac, parseUuid } from "../../model/values.js";

export type Decoded<T> = Exclude<Answer<T>, { kind: "absent" }>;

/** Never throws. The reason names the first field that is wrong, on one line. */
export function check<T>(schema: z.ZodType<T>, input: unknown): Decoded<T> {
  const result = schema.safeParse(input);
  if (result.success) return { kind: "found", value: result.data };
  const [issue] = result.error.issues;
  const path = issue?.path.map(String).filter((step) => step !== DATA) ?? [];
  const reason = [path.join("."), issue?.message].filter(Boolean).join(": ");
  return { kind: "unreadable", reason: reason.replace(/[^ -~]/g, "?").slice(0, 200) };
}

export function found<T>(value: T, leftOut: readonly LeftOut[]): Decoded<T> {
  return leftOut.length === 0 ? { kind: "found", value } : { kind: "found", value, leftOut };
}

/** Checks an object, and has `build` make its value. `build` adds the parts that it cannot use to `leftOut`. */
export function decode<F, T>(
  schema: z.ZodType<F>,
  input: unknown,
  build: (fields: F, leftOut: LeftOut[]) => T,
): Decoded<T> {
  const checked = check(schema, input);
  if (checked.kind === "unreadable") return { kind: "unreadable", reason: checked.reason };
  const leftOut: LeftOut[] = [];
  return found(build(checked.value, leftOut), leftOut);
}

/** The items that can be read. Each of the others is added to `leftOut`. */
export function usable<T>(what: string, schema: z.ZodType<T>, items: readonly unknown[], leftOut: LeftOut[]): T[] {
  return items.flatMap((item) => {
    const checked = check(schema, item);
    if (checked.kind === "found") return [checked.value];
    leftOut.push({ what, reason: checked.reason });
    return [];
  });
}

/** Text that must pass one of the model's parsers. */
export function parsed<T>(what: string, parse: (text: string) => T | undefined): z.ZodType<T> {
  return z.string().transform((text, context) => {
    const value = parse(text);
    if (value !== undefined) return value;
    context.addIssue(`${JSON.stringify(text.slice(0, 60))} is not ${what}`);
    return z.NEVER;
  });
}

export const uuid = parsed("a UUID", parseUuid);
export const mac = parsed("a MAC address", parseMac);
export const ip = parsed("an IP address", parseIp);
export const cidr = parsed("a CIDR", parseCidr);

/** Null and unset both become `undefined`. */
export function optional<T>(schema: z.ZodType<T>): z.ZodType<T | undefined> {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** Null is an empty list. A field that is unset is not: it says nothing. */
export function list<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .array(item)
    .nullable()
    .transform((items) => items ?? []);
}

/** A list whose items are checked one by one, so that a bad item does not spoil the others. */
export const parts = list(z.unknown());

export const DATA = "versioned_object.data";

/** The fields of a versioned object's primitive. */
export function versioned<T>(fields: z.ZodType<T>): z.ZodType<T> {
  return z.object({ [DATA]: fields }).transform((primitive) => primitive[DATA]);
}

/** Drops the keys whose value is `undefined`, so that equal objects compare equal however they were made. */
export function compact<T extends object>(value: T): T {
  return Object.fromEntries(Object.entries(value).filter(([, field]) => field !== undefined)) as T;
}

/** The server returns lists in no fixed order, and a new order must not look like a change. */
export function sortedBy<T>(items: readonly T[], key: (item: T) => string): T[] {
  return items.toSorted((a, b) => (key(a) < key(b) ? -1 : Number(key(a) > key(b))));
}

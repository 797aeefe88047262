// A first look at a versioned object. Every object in the cloud gets one, so it is written by hand and copies nothing.
import * as z from "zod";
import { literal, parseUuid, type Uuid } from "../../model/values.js";
import { DATA } from "./check.js";
import { isObject } from "../../util/json.js";

export const NO_OBJECT = literal(parseUuid, "00000000-0000-0000-0000-000000000000");

export type Fields = Readonly<Record<string, unknown>>;

export interface Primitive {
  readonly id: Uuid;
  readonly revision?: number;
  readonly version?: string;
  /** Unchecked. */
  readonly fields: Fields;
}

export function fieldsOf(raw: unknown): Fields | undefined {
  const fields = isObject(raw) ? raw[DATA] : undefined;
  return isObject(fields) ? fields : undefined;
}

export function itemsOf(field: unknown): readonly unknown[] {
  return Array.isArray(field) ? field : [];
}

export function uuidOf(field: unknown): Uuid | undefined {
  return typeof field === "string" ? parseUuid(field) : undefined;
}

export function readPrimitive(raw: unknown): Primitive | undefined {
  const fields = fieldsOf(raw);
  const id = uuidOf(fields?.id);
  if (!isObject(raw) || fields === undefined || id === undefined) return undefined;
  const { revision_number: revision } = fields;
  const version = raw["versioned_object.version"];
  return {
    id,
    revision: typeof revision === "number" && Number.isSafeInteger(revision) ? revision : undefined,
    version: typeof version === "string" ? version : undefined,
    fields,
  };
}

/** An object with no id spoils the whole reply, as it could be any of those that would otherwise seem absent. */
export const primitive: z.ZodType<Primitive> = z.unknown().transform((raw, context) => {
  const read = readPrimitive(raw);
  if (read !== undefined) return read;
  context.addIssue("not a versioned object with an id");
  return z.NEVER;
});

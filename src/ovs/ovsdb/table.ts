import { isDeepStrictEqual } from "node:util";
import type { Column } from "./columns.js";
import { OvsdbError } from "./errors.js";
import { excerpt, isObject, type JsonObject } from "../../util/json.js";

/** For each field of a row, its column's name and kind. */
export type Layout<Fields> = { readonly [Field in keyof Fields]: readonly [string, Column<Fields[Field]>] };

export type Row<Fields> = Readonly<Fields> & { readonly uuid: string };

export function objectOf(json: unknown): JsonObject {
  if (!isObject(json)) throw new OvsdbError(`expected an object, got ${excerpt(json)}`);
  return json;
}

/** The monitored rows of one table, by uuid. A row is replaced when it changes, and only then. */
export class Table<Fields> {
  rows = new Map<string, Row<Fields>>();
  private readonly fields: [string, readonly [string, Column<unknown>]][];

  constructor(layout: Layout<Fields>) {
    this.fields = Object.entries(layout);
  }

  get columns(): string[] {
    return this.fields.map(([, [name]]) => name);
  }

  /** Takes a snapshot in place of all rows. */
  replace(updates: JsonObject): void {
    const before = this.rows;
    this.rows = new Map();
    for (const [uuid, update] of Object.entries(updates)) {
      const [old, row] = [before.get(uuid), this.patch(uuid, undefined, objectOf(update).initial)];
      this.rows.set(uuid, old && isDeepStrictEqual(old, row) ? old : row);
    }
  }

  update(updates: JsonObject): void {
    for (const [uuid, json] of Object.entries(updates)) {
      const update = objectOf(json);
      const old = this.rows.get(uuid);
      if ("delete" in update) this.rows.delete(uuid);
      else if ("insert" in update) this.rows.set(uuid, this.patch(uuid, undefined, update.insert));
      else if (old) this.rows.set(uuid, this.patch(uuid, old, update.modify));
      else throw new OvsdbError(`a change to the unknown row ${excerpt(uuid)}`);
    }
  }

  private patch(uuid: string, old: JsonObject | undefined, json: unknown): Row<Fields> {
    const differences = objectOf(json);
    const row: Record<string, unknown> = { uuid };
    for (const [field, [name, column]] of this.fields) {
      const before = old?.[field] ?? column.empty;
      const value = name in differences ? column.patch(before, differences[name]) : before;
      if (value !== undefined) row[field] = value;
    }
    return row as Row<Fields>;
  }
}

import type { MapEdit, StringMap } from "../model/switch.js";

/** The part of an edit that would change the column, if any would. What is right is never written. */
export function differing(column: StringMap, edit: MapEdit): MapEdit | undefined {
  let changes: Record<string, string | null> | undefined;
  for (const key in edit) {
    const value = edit[key] ?? null;
    if ((column[key] ?? null) !== value) (changes ??= {})[key] = value;
  }
  return changes;
}

export function isEmpty(edit: object): boolean {
  return Object.values(edit).every((value) => value === undefined);
}

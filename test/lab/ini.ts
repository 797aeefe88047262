import { writeFileSync } from "node:fs";

/** Options by section. An option that is `undefined` is left out. */
export type Ini = Record<string, Record<string, string | number | boolean | undefined>>;

export function mergeIni(...layers: (Ini | undefined)[]): Ini {
  const merged: Ini = {};
  for (const [name, options] of layers.flatMap((layer) => Object.entries(layer ?? {}))) {
    merged[name] = { ...merged[name], ...options };
  }
  return merged;
}

export function writeIni(path: string, ini: Ini): void {
  const lines = Object.entries(ini).flatMap(([name, options]) => [
    `[${name}]`,
    ...Object.entries(options).flatMap(([key, value]) => (value === undefined ? [] : `${key} = ${value}`)),
    "",
  ]);
  writeFileSync(path, lines.join("\n"));
}

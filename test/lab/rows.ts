import type { Switch } from "./switch.js";

export type Row = Record<string, unknown>;

function plain(value: unknown): unknown {
  if (!Array.isArray(value)) return value;
  const [kind, content] = value as [string, unknown[][]];
  if (kind === "map") return Object.fromEntries(content.map(([key, item]) => [key, plain(item)]));
  return kind === "set" ? content.map(plain) : content;
}

/** These columns of the rows of an OVSDB table that meet `ovs-vsctl find`'s conditions. */
export async function findRows(where: Switch, table: string, columns: string, ...conditions: string[]): Promise<Row[]> {
  const text = await where.vsctl(`--format=json --columns=${columns} find ${table}`, ...conditions);
  const { headings, data } = JSON.parse(text) as { headings: string[]; data: unknown[][] };
  const rows = data.map((cells) => Object.fromEntries(headings.map((name, i) => [name, plain(cells[i])])));
  return rows.sort((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
}

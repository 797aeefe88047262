// The text of unit files. Values stay as they are written, so that systemd reads a copy as it reads the original.

export type Setting = readonly [key: string, value: string];

const WORD = /(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|\S)+/g;

/** The `[Service]` section of one file. */
export function parseService(text: string): Setting[] {
  const lines = text
    .replace(/^[ \t]*[#;].*\n?/gm, "")
    .replace(/\\\r?\n/g, " ")
    .split("\n");
  const settings: Setting[] = [];
  let section = "";
  for (const line of lines.map((each) => each.trim())) {
    const [, key, value = ""] = /^(\w+)\s*=\s*(.*)$/.exec(line) ?? [];
    if (line.startsWith("[")) section = line;
    else if (section === "[Service]" && key !== undefined) settings.push([key, value]);
  }
  return settings;
}

export function formatSettings(settings: readonly Setting[]): string[] {
  return settings.map(([key, value]) => `${key}=${value}`);
}

/** The words of the `ExecStart` that is in force, with their quotes, and without the marks before the program. */
export function commandOf(settings: readonly Setting[]): string[] {
  const [, line = ""] = settings.findLast(([key]) => key === "ExecStart") ?? [];
  return line.replace(/^[-:+!]+/, "").match(WORD) ?? [];
}

export function unquote(word: string): string {
  return word.replace(/^(["'])(.*)\1$/, "$2");
}

/** One word of a value, whatever the text holds. */
export function quote(text: string): string {
  return /^[\w@+=:,./-]+$/.test(text) ? text : JSON.stringify(text).replaceAll("%", "%%");
}

/** The same for a command line, where systemd also expands variables. */
export function quoteArgument(text: string): string {
  return quote(text).replaceAll("$", () => "$$");
}

/** Writes out the specifiers that stand for the unit's name, for a copy that has another. */
export function expandName(value: string, unit: string): string {
  const stem = unit.replace(/\.service$/, "");
  const [prefix = "", instance = ""] = stem.split("@");
  const parts: Record<string, string> = { n: unit, N: stem, p: prefix, i: instance };
  return value.replace(/%(.)/g, (whole, letter: string) => parts[letter] ?? whole);
}

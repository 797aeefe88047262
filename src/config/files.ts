// Which files are read, and in which order. A later file wins.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { codeOf, messageOf } from "../util/errors.js";
import { type IniFile, parseIni } from "./ini.js";
import { PYTHON_AGENT } from "./options.js";

export interface FileSource {
  readonly kind: "file" | "dir";
  readonly path: string;
}

/** What Debian's service passes ahead of neutron.conf. Without it, a bare `holdfast run` would have no firewall. */
const AGENT_FILES: readonly FileSource[] = [
  { kind: "file", path: "neutron/plugins/ml2/openvswitch_agent.ini" },
  { kind: "dir", path: "neutron/agent.conf.d" },
];

/** Puts the defaults of each kind that the command line does not name ahead of what it does name. */
export function withDefaults(named: readonly FileSource[], home: string | undefined, etc = "/etc"): FileSource[] {
  const folders = [...(home ? [join(home, ".neutron"), home] : []), join(etc, "neutron"), etc];
  const lacks = (kind: FileSource["kind"]): boolean => !named.some((source) => source.kind === kind);
  const search = (kind: FileSource["kind"], suffix: string): FileSource[] =>
    ["neutron", PYTHON_AGENT].flatMap((name) => {
      const path = folders.map((folder) => join(folder, name + suffix)).find((path) => existsSync(path));
      return path === undefined ? [] : [{ kind, path }];
    });
  const agentFiles = AGENT_FILES.map(({ kind, path }) => ({ kind, path: join(etc, path) }));
  return [
    ...(lacks("file") ? [...agentFiles.filter(({ path }) => existsSync(path)), ...search("file", ".conf")] : []),
    ...(lacks("dir") ? search("dir", ".conf.d") : []),
    ...named.map(({ kind, path }) => ({ kind, path: resolve(path.replace(/^~(?=\/|$)/, () => home ?? "~")) })),
  ];
}

export function readSource({ kind, path }: FileSource): IniFile[] {
  let content: string | string[];
  try {
    content = kind === "file" ? readFileSync(path, "utf8") : readdirSync(path);
  } catch (error) {
    return [{ assignments: [], problems: [{ severity: "error", file: path, ...unreadable(error) }] }];
  }
  if (typeof content === "string") return [parseIni(content, path)];
  const names = content.filter((name) => name.endsWith(".conf") && !name.startsWith("."));
  return names.sort().flatMap((name) => readSource({ kind: "file", path: join(path, name) }));
}

export function unreadable(error: unknown): { message: string; fix: string } {
  switch (codeOf(error)) {
    case "ENOENT":
      return { message: "no such file or folder", fix: "Correct the path" };
    case "EACCES":
      return { message: "permission denied", fix: "Run holdfast as a user or in a group that may read it" };
    case "EISDIR":
      return { message: "this is a folder", fix: "Name a file, or give a folder of *.conf files to --config-dir" };
    case "ENOTDIR":
      return { message: "this is not a folder", fix: "Correct the path, or give a file to --config-file" };
    default:
      return { message: `cannot be read (${messageOf(error)})`, fix: "Check the path" };
  }
}

// The units of this host that run an agent.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { PYTHON_AGENT } from "../../config/options.js";
import { Exit, Failure } from "../../control/protocol.js";
import { commandsSystemd, propertiesOf, systemctl } from "./systemctl.js";
import { commandOf, parseService, unquote, type Setting } from "./unit-file.js";

export const OWN_UNIT = "holdfast.service";
/** The distributions' and OpenStack-Ansible's, then DevStack's. */
const PYTHON_UNITS = [`${PYTHON_AGENT}.service`, "devstack@q-agt.service"];
const LOCAL_UNITS = "/etc/systemd/system";

export interface Unit {
  readonly name: string;
  /** Without the drop-in of a take-over. */
  readonly original: readonly Setting[];
  readonly settings: readonly Setting[];
  readonly user: string;
  /** 0 if it is not running. */
  readonly pid: number;
  readonly enabled: boolean;
  /** Its files have changed since systemd read them. */
  readonly stale: boolean;
}

/** It sorts after a deployer's own drop-ins, and after that of `systemctl edit`. */
export function dropInOf(unit: string): string {
  return `${LOCAL_UNITS}/${unit}.d/zz-holdfast.conf`;
}

export function requireSystemd(command: string): void {
  if (!commandsSystemd()) throw new Failure(Exit.no, `Run "holdfast ${command}" as root, on a host that has systemd.`);
}

/** Undefined if there is no such unit, or it is masked. */
export async function readUnit(name: string): Promise<Unit | undefined> {
  const names = ["FragmentPath", "DropInPaths", "User", "MainPID", "UnitFileState", "NeedDaemonReload"] as const;
  const shown = await propertiesOf(name, "LoadState", ...names);
  if (shown.LoadState !== "loaded") return undefined;
  const paths = [shown.FragmentPath, ...shown.DropInPaths.split(" ")].filter((path) => existsSync(path));
  const read = (path: string): Setting[] => parseService(readFileSync(path, "utf8"));
  return {
    name,
    original: paths.filter((path) => path !== dropInOf(name)).flatMap(read),
    settings: paths.flatMap(read),
    user: shown.User || "root",
    pid: Number(shown.MainPID),
    enabled: shown.UnitFileState === "enabled",
    stale: shown.NeedDaemonReload === "yes",
  };
}

/** Before a restart, so that systemd starts what was checked. */
export async function refreshed(unit: Unit): Promise<Unit> {
  if (!unit.stale) return unit;
  await systemctl("daemon-reload");
  return (await readUnit(unit.name)) ?? unit;
}

export async function findTakenOver(): Promise<Unit | undefined> {
  const names = readdirSync(LOCAL_UNITS).flatMap((folder) => /^(.+\.service)\.d$/.exec(folder)?.[1] ?? []);
  const name = names.find((each) => existsSync(dropInOf(each)));
  return name === undefined ? undefined : readUnit(name);
}

/** The one that runs, or else the first that exists. */
export async function findPythonUnit(): Promise<Unit | undefined> {
  const units = (await Promise.all(PYTHON_UNITS.map(readUnit))).filter((unit) => unit !== undefined);
  return units.find(({ pid }) => pid !== 0) ?? units[0];
}

/** The unit that runs holdfast, or would. */
export async function findService(): Promise<Unit | undefined> {
  const [own, takenOver] = await Promise.all([readUnit(OWN_UNIT), findTakenOver()]);
  return own?.pid ? own : (takenOver ?? own);
}

/** The unit's command line, with another of holdfast's commands for `run`. Undefined if a wrapper hides holdfast. */
export function commandFor({ settings }: Unit, words: readonly string[]): string[] | undefined {
  const command = commandOf(settings);
  const program = command.findIndex((word) => ["holdfast", "main.js"].includes(basename(unquote(word))));
  const [first = "", ...rest] = command.slice(program + 1);
  if (program < 0 || !(first === "run" || unquote(first).startsWith("--config-"))) return undefined;
  return [...command.slice(0, program + 1), ...words, ...(first === "run" ? [] : [first]), ...rest];
}

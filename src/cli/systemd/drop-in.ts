// The drop-in that has the Python agent's unit run holdfast. A deployer may then rewrite, start and restart that unit.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmdirSync, rmSync } from "node:fs";
import { statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { execa } from "execa";
import { PYTHON_AGENT } from "../../config/options.js";
import { Exit, Failure } from "../../control/protocol.js";
import { codeOf, messageOf } from "../../util/errors.js";
import { PACKAGE_FOLDER } from "../../util/version.js";
import { checkAs, type Verdict } from "./answers.js";
import { systemctl } from "./systemctl.js";
import { runInTwin } from "./twin.js";
import { commandOf, formatSettings, parseService, quote, quoteArgument, unquote, type Setting } from "./unit-file.js";
import { dropInOf, OWN_UNIT, type Unit } from "./units.js";

/** Of holdfast.service's settings, those that the Python agent's unit has its own answer to. */
const NOT_TAKEN = /^(ExecStart|SupplementaryGroups|LogsDirectory)/;
const capability = (name: string): Setting[] => [
  ["CapabilityBoundingSet", name],
  ["AmbientCapabilities", name],
];
const REACH_ANY_FILE = capability("CAP_DAC_OVERRIDE");
/** The Python agent may have used either back end. */
const SAVERS = ["iptables-save", "iptables-legacy-save", "iptables-nft-save"];

type Found = NonNullable<Verdict["settings"]>;

/** In the words of a unit file. */
async function pythonArguments(unit: Unit): Promise<string[]> {
  const command = commandOf(unit.original);
  const [first = "", second = "", ...rest] = command;
  const isAgent = (word: string): boolean => basename(unquote(word)) === PYTHON_AGENT;
  if (isAgent(first) && second === "systemd-start") {
    // Debian's and Ubuntu's init script works the arguments out. The process's own are lost under its title.
    const { exitCode, stdout } = await runInTwin({ ...unit, settings: unit.original }, [first, "show-args"]);
    const [program = "", ...args] = stdout.trim().split("\n").at(-1)?.split(/\s+/) ?? [];
    if (exitCode === 0 && isAgent(program)) return args.map(quoteArgument);
  } else if (isAgent(first)) return command.slice(1);
  else if (/^python[\d.]*$/.test(basename(first)) && isAgent(second)) return rest;
  throw new Failure(
    Exit.no,
    `Cannot tell with which arguments ${unit.name} starts ${PYTHON_AGENT}: its program is ${first || "not set"}.`,
  );
}

/** Open vSwitch makes its sockets anew at each start, so no change of their owner would last. */
async function ownsSockets(user: string, { ovsRunDirectory, bridges }: Found): Promise<boolean> {
  const owner = statSync(join(ovsRunDirectory, `${bridges.integration}.mgmt`), { throwIfNoEntry: false })?.uid;
  const { stdout } = await execa("id", ["--user", "--", user], { reject: false });
  // Root without capabilities could not read the files of the user neutron.
  return owner !== undefined && owner !== 0 && stdout === String(owner);
}

/** Chains that the hybrid driver has left need the same powers as the driver. */
async function usesIptables({ firewall }: Found): Promise<boolean> {
  if (firewall.driver === "iptables_hybrid") return true;
  const saved = await Promise.all(SAVERS.map((name) => execa(name, { reject: false })));
  return saved.some(({ failed, stdout }) => !failed && /^:neutron-openvswi-/m.test(stdout));
}

function shipped(name: string): Setting[] {
  return parseService(readFileSync(new URL(`systemd/${name}`, PACKAGE_FOLDER), "utf8"));
}

function format(args: readonly string[], grants: readonly Setting[], logFiles: readonly string[]): string {
  const logFolders = new Set(["/var/log/neutron", ...logFiles.map((file) => dirname(file))]);
  return [
    `# Written by "holdfast take-over", which replaces this file. "holdfast hand-back" removes it.`,
    "[Unit]",
    "StartLimitIntervalSec=0",
    "",
    "[Service]",
    "ExecStart=",
    `ExecStart=${[quote(process.argv[1] ?? ""), "run", ...args].join(" ")}`,
    "ExecReload=",
    "RuntimeDirectory=",
    "AmbientCapabilities=",
    ...formatSettings([...shipped(OWN_UNIT).filter(([key]) => !NOT_TAKEN.test(key)), ...grants]),
    `ReadWritePaths=${Array.from(logFolders, (folder) => quote(`-${folder}`)).join(" ")}`,
    "",
  ].join("\n");
}

export interface Proposal {
  readonly dropIn: string;
  /** As it would be with that drop-in. */
  readonly unit: Unit;
  readonly args: readonly string[];
  readonly capabilities: readonly string[];
}

export async function propose(unit: Unit): Promise<Proposal> {
  const args = await pythonArguments(unit);
  const proposal = (grants: readonly Setting[], logFiles: readonly string[] = []): Proposal => {
    const dropIn = format(args, grants, logFiles);
    const capabilities = grants.flatMap(([key, value]) => (key === "AmbientCapabilities" ? value.split(" ") : []));
    return { dropIn, args, capabilities, unit: { ...unit, settings: [...unit.original, ...parseService(dropIn)] } };
  };
  // Only the unit's own environment can say what its files mean.
  const draft = proposal(REACH_ANY_FILE);
  const { settings } = await checkAs(draft.unit, "--offline");
  if (!settings) return draft;
  const [owns, iptables] = await Promise.all([ownsSockets(unit.user, settings), usesIptables(settings)]);
  // The legacy back end of iptables keeps its lock and its list of tables for root.
  const grants = iptables ? [...REACH_ANY_FILE, ...shipped("hybrid.conf")] : owns ? [] : REACH_ANY_FILE;
  // The fdb extension writes to the NICs' forwarding tables.
  const forNics = settings.sharedDevices === undefined || iptables ? [] : capability("CAP_NET_ADMIN");
  return proposal([...grants, ...forNics], [settings.log.file ?? [], settings.packetLog?.file ?? []].flat());
}

export function readDropIn(unit: string): string | undefined {
  return existsSync(dropInOf(unit)) ? readFileSync(dropInOf(unit), "utf8") : undefined;
}

/** Undefined removes it. systemd never sees half a file. */
export async function setDropIn(unit: string, text: string | undefined): Promise<void> {
  const path = dropInOf(unit);
  try {
    mkdirSync(dirname(path), { recursive: true });
    if (text === undefined) rmSync(path, { force: true });
    else {
      writeFileSync(`${path}.new`, text, { mode: 0o644, flush: true });
      renameSync(`${path}.new`, path);
    }
    if (readdirSync(dirname(path)).length === 0) rmdirSync(dirname(path));
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    throw new Failure(Exit.no, `Cannot change ${path}: ${messageOf(error)}.`);
  }
  await systemctl("daemon-reload");
}

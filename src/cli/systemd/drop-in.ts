// The drop-in that has the Python agent's unit run holdfast. A deployer may then rewrite, start and restart that unit.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmdirSync, rmSync } from "node:fs";
import { statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { execa } from "execa";
import * as z from "zod";
import { PYTHON_AGENT } from "../../config/options.js";
import { Exit, Failure } from "../../control/protocol.js";
import { thisMachine } from "../../dataplane/machine.js";
import { FEATURES } from "../../features/index.js";
import { codeOf, messageOf } from "../../util/errors.js";
import { PACKAGE_FOLDER } from "../../util/version.js";
import { askTwin, verdictOf, type Verdict } from "./answers.js";
import { systemctl } from "./systemctl.js";
import { runInTwin } from "./twin.js";
import { commandOf, formatSettings, parseService, quote, quoteArgument, unquote, type Setting } from "./unit-file.js";
import { dropInOf, OWN_UNIT, type Unit } from "./units.js";

/** Of holdfast.service's settings, those that the Python agent's unit has its own answer to. */
const NOT_TAKEN = /^(ExecStart|SupplementaryGroups|LogsDirectory)/;
const REACH_ANY_FILE: Grants = { capabilities: ["CAP_DAC_OVERRIDE"] };

const strings = z.array(z.string());
const grants = z.object({
  capabilities: strings.readonly(),
  service: z
    .array(z.tuple([z.string(), z.string()]).readonly())
    .readonly()
    .optional(),
  folders: strings.readonly().optional(),
});
type Grants = z.infer<typeof grants>;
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

/** Returns nothing if the unit cannot run the check. The take-over's own check then says why. */
async function readNeeds(unit: Unit): Promise<{ settings: Found; needs: Grants[] } | undefined> {
  try {
    const [report, exitCode] = await askTwin(unit, ["check", "--offline"], z.looseObject({ needs: z.array(grants) }));
    const { settings } = verdictOf(report, exitCode);
    return settings ? { settings, needs: report.needs } : undefined;
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

function shipped(name: string): Setting[] {
  return parseService(readFileSync(new URL(`systemd/${name}`, PACKAGE_FOLDER), "utf8"));
}

function capabilitiesIn(granted: readonly Grants[]): string[] {
  return [...new Set(granted.flatMap(({ capabilities }) => capabilities))];
}

function format(args: readonly string[], granted: readonly Grants[]): string {
  const folders = new Set(["/var/log/neutron", ...granted.flatMap((each) => each.folders ?? [])]);
  const settings = [
    ...shipped(OWN_UNIT).filter(([key]) => !NOT_TAKEN.test(key)),
    ...capabilitiesIn(granted).flatMap((name): Setting[] => [
      ["CapabilityBoundingSet", name],
      ["AmbientCapabilities", name],
    ]),
  ];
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
    ...formatSettings(settings),
    ...new Set(formatSettings(granted.flatMap(({ service = [] }) => service))),
    `ReadWritePaths=${Array.from(folders, (folder) => quote(`-${folder}`)).join(" ")}`,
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
  const proposal = (granted: readonly Grants[]): Proposal => {
    const [dropIn, capabilities] = [format(args, granted), capabilitiesIn(granted)];
    return { dropIn, args, capabilities, unit: { ...unit, settings: [...unit.original, ...parseService(dropIn)] } };
  };
  // Only the unit's own environment can say what its files mean.
  const draft = proposal([REACH_ANY_FILE]);
  const read = await readNeeds(draft.unit);
  if (!read) return draft;
  const { settings, needs } = read;
  const inherited = await Promise.all(FEATURES.map(async (feature) => feature.inheritedNeeds?.(thisMachine)));
  const logFiles = [settings.log.file ?? [], settings.packetLog?.file ?? []].flat();
  return proposal([
    ...((await ownsSockets(unit.user, settings)) ? [] : [REACH_ANY_FILE]),
    ...needs,
    ...inherited.filter((each) => each !== undefined),
    { capabilities: [], folders: logFiles.map((file) => dirname(file)) },
  ]);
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

// `check` and `plan` in the service's world: with its arguments, user, sandbox and runtime, and not the caller's.
import type { Sources } from "../config/load.js";
import { Exit, Failure } from "../control/protocol.js";
import { runHoldfast } from "./systemd/answers.js";
import { propose } from "./systemd/drop-in.js";
import { commandsSystemd } from "./systemd/systemctl.js";
import { IN_TWIN } from "./systemd/twin.js";
import { commandFor, findPythonUnit, findService, readUnit, requireSystemd, type Unit } from "./systemd/units.js";
import { print } from "./terminal.js";

const FLAGS = ["json", "offline", "flows", "debug"] as const;
type Options = Partial<Record<(typeof FLAGS)[number], boolean>> & { readonly unit?: string };

const runsHoldfast = (unit: Unit): boolean => commandFor(unit, []) !== undefined;

/** Whoever names files or options asks about those. */
export function namesConfiguration({ files, overrides = {} }: Sources): boolean {
  return files.length > 0 || Object.keys(overrides).some((name) => name !== "debug");
}

async function namedUnit(name: string): Promise<Unit> {
  const unit = await readUnit(name);
  if (!unit) throw new Failure(Exit.mistake, `There is no unit ${name}, or it is masked.`);
  return runsHoldfast(unit) ? unit : (await propose(unit)).unit;
}

/** While the Python agent runs, that is its unit as a take-over would leave it. */
async function likelyUnit(): Promise<Unit | undefined> {
  const [service, python] = await Promise.all([findService(), findPythonUnit()]);
  if (python?.pid && !runsHoldfast(python)) {
    try {
      return (await propose(python)).unit;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      print([`warning: ${error.message}`], process.stderr);
    }
  }
  return service && runsHoldfast(service) ? service : undefined;
}

/** Returns the exit code, or undefined if the command is to run right here. */
export async function asService(command: string, sources: Sources, options: Options): Promise<number | undefined> {
  if (options.unit !== undefined) requireSystemd(`${command} --unit`);
  else if (!commandsSystemd() || namesConfiguration(sources) || IN_TWIN in process.env) return undefined;
  const unit = await (options.unit === undefined ? likelyUnit() : namedUnit(options.unit));
  if (!unit) return undefined;
  if (unit.stale) print([`warning: ${unit.name} has changed. Run "systemctl daemon-reload".`], process.stderr);
  const flags = FLAGS.flatMap((flag) => (options[flag] ? `--${flag}` : []));
  const { exitCode, stdout, stderr } = await runHoldfast(unit, [command, ...flags]);
  print(stderr.split("\n").slice(0, -1), process.stderr);
  print(stdout.split("\n").slice(0, -1));
  return exitCode;
}

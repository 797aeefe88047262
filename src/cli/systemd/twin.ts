// Runs a command in a twin of a unit: a passing copy with its user, environment and sandbox. systemd-run would need
// D-Bus, and a list of every setting that there is.
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { Exit, Failure } from "../../control/protocol.js";
import { codeOf, messageOf } from "../../util/errors.js";
import { propertiesOf, trySystemctl } from "./systemctl.js";
import { expandName, formatSettings, quote } from "./unit-file.js";
import type { Unit } from "./units.js";

/** Names the unit to a command that runs in its twin. An older holdfast would refuse an option. */
export const IN_TWIN = "HOLDFAST_UNIT";

/** What makes the unit a daemon, and the folders that systemd would take from the real one when the twin ends. */
const NOT_COPIED =
  /^(Exec(Start|Stop|Reload|Condition)|Type$|Restart|Remain|Success|Failure|StartLimit|Watchdog|Notify|PIDFile|BusName|Standard|Timeout|RuntimeMax|(Runtime|State|Cache|Logs|Configuration)Directory)/;
/** From here on, an exit status is systemd's own: it could not set the process up. */
const FIRST_SETUP_STATUS = 126;

export interface Outcome {
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

function twinOf({ name, settings }: Unit, command: readonly string[], folder: string): string {
  const copied = settings.filter(([key]) => !NOT_COPIED.test(key));
  return [
    "[Unit]",
    `Description=holdfast's check of ${name}`,
    "DefaultDependencies=no",
    "[Service]",
    ...formatSettings(copied).map((line) => expandName(line, name)),
    "Type=oneshot",
    `Environment=${quote(`${IN_TWIN}=${name}`)}`,
    `ExecStart=${expandName(command.join(" "), name)}`,
    `StandardOutput=file:${folder}/stdout`,
    `StandardError=file:${folder}/stderr`,
    "",
  ].join("\n");
}

async function run(unit: Unit, twin: string, folder: string): Promise<Outcome> {
  const started = await trySystemctl(["start", twin]);
  const read = (name: string): string =>
    existsSync(`${folder}/${name}`) ? readFileSync(`${folder}/${name}`, "utf8") : "";
  const [stdout, stderr] = [read("stdout"), read("stderr")];
  if (!(started instanceof Failure)) return { exitCode: 0, stdout, stderr };

  const { Result: result, ExecMainStatus: status } = await propertiesOf(twin, "Result", "ExecMainStatus");
  await trySystemctl(["reset-failed", twin]);
  if (result === "exit-code" && Number(status) < FIRST_SETUP_STATUS)
    return { exitCode: Number(status), stdout, stderr };
  const why = stderr.trim() || (result === "success" ? started.message : `${result}, status ${status}`);
  throw new Failure(Exit.mistake, `${unit.name} cannot run its program (${why}). See "journalctl -u ${twin}".`);
}

/** `command` is in the words of a unit file. Rejects with a `Failure` if the unit's world cannot run it at all. */
export async function runInTwin(unit: Unit, command: readonly string[]): Promise<Outcome> {
  const made: string[] = [];
  try {
    const folder = mkdtempSync("/run/holdfast-check-");
    const twin = `${basename(folder)}.service`;
    made.push(folder, `/run/systemd/system/${twin}`);
    // The unit's environment may hold a password.
    writeFileSync(`/run/systemd/system/${twin}`, twinOf(unit, command, folder), { mode: 0o600 });
    return await run(unit, twin, folder);
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    throw new Failure(Exit.no, `Cannot make a copy of ${unit.name} in /run: ${messageOf(error)}.`);
  } finally {
    for (const path of made) rmSync(path, { recursive: true, force: true });
  }
}

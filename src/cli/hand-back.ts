// Undoes a take-over. holdfast's flows carry the traffic until the Python agent has built its own.
import { existsSync } from "node:fs";
import * as z from "zod";
import { Exit, Failure } from "../control/protocol.js";
import { runningStatus } from "./ask.js";
import { askTwin, checkAs, describeProblems, type Verdict } from "./systemd/answers.js";
import { setDropIn } from "./systemd/drop-in.js";
import { systemctl, trySystemctl } from "./systemd/systemctl.js";
import { commandOf, unquote } from "./systemd/unit-file.js";
import { dropInOf, findTakenOver, OWN_UNIT, readUnit, requireSystemd, type Unit } from "./systemd/units.js";
import { count, duration, print, Progress, show, type Format } from "./terminal.js";

export const OUTAGE_RISK = "the Python agent can cut guests off if it starts while the broker or the server is down";

export function outageIn({ problems }: Verdict): Verdict["problems"] {
  return problems.filter(({ check, severity }) => severity === "error" && (check === "broker" || check === "server"));
}

/** Puts the unit back as it was under `dropIn`, stopped. */
export async function restore(unit: string, dropIn: string | undefined): Promise<void> {
  // First, while systemd still knows that /run/holdfast is the unit's.
  await systemctl("stop", unit);
  await setDropIn(unit, dropIn);
  await trySystemctl(["reset-failed", unit]);
}

/** Waits for the Python agent's flows, and then removes what is left of holdfast's. `unit` still runs holdfast. */
export async function sweepAs(unit: Unit, seconds: number): Promise<number | Failure> {
  try {
    return (await askTwin(unit, ["sweep", `--wait=${seconds}`], z.object({ removed: z.number() })))[0].removed;
  } catch (error) {
    if (error instanceof Failure) return error;
    throw error;
  }
}

async function findBlocker(unit: Unit, verdict: Verdict): Promise<string | undefined> {
  const program = unquote(commandOf(unit.original)[0] ?? "");
  if (program.startsWith("/") && !existsSync(program)) return `${program} is no longer installed`;
  const server = verdict.checks.find(({ name }) => name === "server")?.outcome;
  if (outageIn(verdict).length > 0) return OUTAGE_RISK;
  // Files that holdfast refuses are a reason to hand back, and then only the running agent knows of the server.
  if (server === "ok" || (await runningStatus())?.server.connected) return undefined;
  return `${OUTAGE_RISK}, and holdfast cannot ask them. Add --force if both are up`;
}

export async function handBack(
  options: Format & { dryRun?: boolean; force?: boolean; timeout: number },
): Promise<number> {
  requireSystemd("hand-back");
  const unit = await findTakenOver();
  let problems: Verdict["problems"] = [];
  const end = (outcome: string, code: number, text: string, more: object = {}): number => {
    const report = { outcome, message: text, unit: unit?.name ?? null, problems, seconds: null, removed: null };
    show(options, { ...report, ...more }, () => (code === Exit.good ? [text] : []));
    if (!options.json && code !== Exit.good) print([...describeProblems(problems), text], process.stderr);
    return code;
  };
  const refuse = (reason: string): number => end("refused", Exit.no, `Refused, and nothing was touched: ${reason}.`);

  if ((await readUnit(OWN_UNIT))?.pid) return refuse(`this host runs ${OWN_UNIT}, which no take-over has started`);
  if (!unit) return end("unchanged", Exit.good, "No unit is taken over, so there is nothing to hand back.");
  const verdict = await checkAs(unit);
  problems = verdict.settings ? outageIn(verdict) : verdict.problems;
  const blocker = options.force ? undefined : await findBlocker(unit, verdict);
  if (blocker !== undefined) return refuse(blocker);
  if (options.dryRun)
    return end("would", Exit.good, `A hand-back would remove ${dropInOf(unit.name)}, and restart the unit.`);

  const began = performance.now();
  const progress = new Progress(options);
  await restore(unit.name, undefined);
  await systemctl("start", unit.name);
  progress.say("Waiting for the Python agent's flows");
  const removed = await sweepAs(unit, options.timeout).finally(() => progress.end());
  const tookMs = performance.now() - began;
  const seconds = Math.round(tookMs) / 1000;
  if (removed instanceof Failure) {
    const text = `${unit.name} runs the Python agent again. Run "holdfast sweep" once it has finished. ${removed.message}`;
    return end("unfinished", Exit.no, text, { seconds });
  }
  const text = `Handed back after ${duration(tookMs)}, and removed ${count(removed, "unreachable flow")}.`;
  return end("done", Exit.good, text, { seconds, removed });
}

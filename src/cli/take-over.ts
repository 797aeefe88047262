// Has the Python agent's unit run holdfast, and goes back if holdfast does not come into sync.
import { Exit, Failure } from "../control/protocol.js";
import type { Plan, Status } from "../control/shapes.js";
import { thisMachine } from "../dataplane/machine.js";
import { pause } from "../util/backoff.js";
import { awaitSync, runningStatus } from "./ask.js";
import { PYTHON_IS_RUNNING } from "./check.js";
import { OUTAGE_RISK, outageIn, restore, sweepAs } from "./hand-back.js";
import { renderPlan } from "./render/plan.js";
import { describePhase, describePorts } from "./render/status.js";
import { checkAs, describeFailure, describeProblems, planAs, type Verdict } from "./systemd/answers.js";
import { propose, readDropIn, setDropIn, type Proposal } from "./systemd/drop-in.js";
import { propertiesOf, systemctl, trySystemctl } from "./systemd/systemctl.js";
import * as units from "./systemd/units.js";
import { columns, count, duration, print, show, type Format } from "./terminal.js";

interface Options extends Format {
  readonly unit?: string;
  readonly dryRun?: boolean;
  readonly force?: boolean;
  readonly timeout: number;
}

interface Ending {
  readonly outcome: "done" | "unchanged" | "would" | "refused" | "went-back" | "unfinished";
  readonly exitCode: number;
  readonly message: string;
  readonly seconds?: number;
  readonly status?: Status;
}

/** What has been found so far, for the JSON. */
interface Findings {
  problems: Verdict["problems"];
  plan: Plan | null;
}

/** How long a way back waits for the Python agent, however little time holdfast was given. */
const SWEEP_SECONDS = 300;
const LOOK_AGAIN_MS = 250;

function refusal(reason: string, exitCode: number = Exit.no): Ending {
  return { outcome: "refused", exitCode, message: `Refused, and nothing was touched: ${reason}.` };
}

async function findUnit({ unit: name, dryRun }: Options): Promise<units.Unit> {
  const unit = await (name === undefined
    ? ((await units.findTakenOver()) ?? units.findPythonUnit())
    : units.readUnit(name));
  if (unit) return dryRun ? unit : units.refreshed(unit);
  if (name !== undefined) throw new Failure(Exit.mistake, `There is no unit ${name}, or it is masked.`);
  const ways = `Name it with --unit, or on a host without that agent run "systemctl enable --now holdfast"`;
  throw new Failure(Exit.no, `Found no unit of the Python agent. ${ways}.`);
}

function describe({ unit, args, capabilities }: Proposal): string[] {
  return columns([
    ["Unit", unit.name + (unit.enabled ? "" : ", which is not enabled: it will not start at boot")],
    ["User", unit.user + (capabilities.length > 0 ? `, with ${capabilities.join(", ")}` : "")],
    ["Arguments", args.join(" ")],
    ["Drop-in", units.dropInOf(unit.name)],
  ]);
}

function findHarm({ hold, ports }: Plan, force = false): string | undefined {
  if (hold !== null) return "holdfast would hold";
  const harmed = ports.filter(({ action }) => action === "unwire" || action === "retag").length;
  if (harmed === 0 || force) return undefined;
  return `${count(harmed, "running port")} would be cut off or renumbered. Add --force to accept that`;
}

/** Resolves to the status once it is in sync, and otherwise to why it is not. */
async function start({ name, pid }: units.Unit, options: Options): Promise<Status | string> {
  // One job, so that the unit comes back even if this command is killed.
  const restarted = trySystemctl(["restart", name]);
  // The time counts from the end of the Python agent, which can be slow to stop.
  while (pid !== 0 && Number((await propertiesOf(name, "MainPID")).MainPID) === pid)
    if ((await Promise.race([restarted, pause(LOOK_AGAIN_MS)])) !== undefined) break;
  const deadline = performance.now() + options.timeout * 1000;
  if ((await Promise.race([restarted, pause(options.timeout * 1000)])) instanceof Failure)
    return `it did not start. See "journalctl -u ${name}"`;
  try {
    const { last } = await awaitSync("watch-status", Math.max(0, deadline - performance.now()) / 1000, options);
    return last.phase === "in-sync" ? last : `after ${options.timeout} s it was ${describePhase(last)}`;
  } catch (error) {
    if (error instanceof Failure) return `after ${options.timeout} s it did not answer`;
    throw error;
  }
}

async function goBack({ unit }: Proposal, previous: string | undefined, why: string): Promise<Ending> {
  const failure = `holdfast did not come into sync: ${why}.`;
  if (previous === undefined && outageIn(await checkAs(unit)).length > 0) {
    const stays = `It stays, and the switch keeps its flows, because ${OUTAGE_RISK}.`;
    const next = `It carries on by itself once they are back, and "holdfast hand-back" is safe from then on.`;
    return { outcome: "unfinished", exitCode: Exit.no, message: `${failure} ${stays} ${next}` };
  }
  await restore(unit.name, previous);
  if (unit.pid !== 0) await systemctl("start", unit.name);
  const swept = unit.pid !== 0 && previous === undefined ? await sweepAs(unit, SWEEP_SECONDS) : 0;
  const rest = swept instanceof Failure ? ` ${swept.message}` : "";
  return { outcome: "went-back", exitCode: Exit.no, message: `${failure} ${unit.name} is as it was before.${rest}` };
}

async function attempt(proposal: Proposal, options: Options, findings: Findings): Promise<Ending> {
  const { unit, dropIn } = proposal;
  const say = (lines: readonly string[]): void => print(options.json || lines.length === 0 ? [] : [...lines, ""]);
  const [own, running, previous] = [await units.readUnit(units.OWN_UNIT), await runningStatus(), readDropIn(unit.name)];
  if (own && (own.pid !== 0 || own.enabled))
    return refusal(`${own.name} is in use. "systemctl disable --now holdfast" ends that, and leaves the flows`);
  if (running && running.pid !== unit.pid) return refusal(`a holdfast (pid ${running.pid}) runs outside ${unit.name}`);
  if (running && previous === dropIn) {
    const message = `${unit.name} runs holdfast already, which is ${describePhase(running)}.`;
    const exitCode = running.phase === "in-sync" ? Exit.good : Exit.no;
    return { outcome: "unchanged", exitCode, message, status: running };
  }

  say(describe(proposal));
  const verdict = await checkAs(unit);
  findings.problems = verdict.problems.filter(({ message }) => message !== PYTHON_IS_RUNNING);
  if (!options.json) print(describeProblems(findings.problems), process.stderr);
  if (verdict.exitCode !== Exit.good || !verdict.settings) return refusal(describeFailure(verdict), verdict.exitCode);
  if (unit.pid === 0 && thisMachine.listensOn(verdict.settings.bridges.controller.port))
    return refusal(`the Python agent runs outside ${unit.name}`);
  findings.plan = await planAs(unit);
  say(renderPlan(findings.plan, { ending: [] }));
  const harm = findHarm(findings.plan, options.force);
  if (harm !== undefined) return refusal(harm);
  if (options.dryRun)
    return { outcome: "would", exitCode: Exit.good, message: "A take-over would go ahead. Nothing was changed." };

  const began = performance.now();
  await setDropIn(unit.name, dropIn);
  const status = await start(unit, options);
  if (typeof status === "string") return goBack(proposal, previous, status);
  const tookMs = performance.now() - began;
  const message = `Taken over, and in sync after ${duration(tookMs)}. Ports: ${describePorts(status)}.`;
  return { outcome: "done", exitCode: Exit.good, message, seconds: Math.round(tookMs) / 1000, status };
}

export async function takeOver(options: Options): Promise<number> {
  units.requireSystemd("take-over");
  const proposal = await propose(await findUnit(options));
  const findings: Findings = { problems: [], plan: null };
  const { outcome, exitCode, message, seconds = null, status = null } = await attempt(proposal, options, findings);
  const { unit, dropIn } = proposal;
  show(options, { outcome, message, unit: unit.name, user: unit.user, dropIn, ...findings, seconds, status }, () => []);
  if (!options.json) print([message], exitCode === Exit.good ? process.stdout : process.stderr);
  return exitCode;
}

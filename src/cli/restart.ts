// The safe restart: an agent that works is not traded for one that could only hold.
import { thisMachine } from "../dataplane/machine.js";
import type { Sources } from "../config/load.js";
import { isLearned } from "../ovs/openflow/actions.js";
import { Ofctl } from "../ovs/openflow/ofctl.js";
import { Exit } from "../control/protocol.js";
import type { PortStatus, Status } from "../control/shapes.js";
import { namesConfiguration } from "./as-service.js";
import { agentClient, awaitSync, runningStatus, unlessRunning } from "./ask.js";
import { examine, reportOf } from "./check.js";
import { describePhase, describePorts } from "./render/status.js";
import { commandLog } from "./settings.js";
import { checkAs, describeFailure, describeProblems, failedChecks, verdictOf } from "./systemd/answers.js";
import type { Verdict } from "./systemd/answers.js";
import { commandsSystemd, propertiesOf, systemctl } from "./systemd/systemctl.js";
import { commandFor, findService, OWN_UNIT, refreshed, type Unit } from "./systemd/units.js";
import { columns, duration, print, show, type Format } from "./terminal.js";
import { orFailure } from "../util/errors.js";

type Settings = Verdict["settings"];

interface Picture {
  readonly status: Status | undefined;
  readonly ports: readonly PortStatus[];
  /** Without their cookies. Absent if the switch could not be read. */
  readonly flows: ReadonlySet<string> | undefined;
}

interface Changes {
  readonly flows: { readonly kept: number; readonly added: number; readonly removed: number } | null;
  readonly ports: readonly { readonly id: string; readonly before: string | null; readonly after: string | null }[];
}

async function readFlows({
  ovsRunDirectory,
  bridges,
  tunnels,
}: NonNullable<Settings>): Promise<Set<string> | undefined> {
  const ofctl = new Ofctl(ovsRunDirectory, commandLog(false));
  const flows = new Set<string>();
  const names = [bridges.integration, ...Object.values(bridges.mappings), ...(tunnels ? [bridges.tunnel] : [])];
  for (const bridge of names) {
    const dumped = await orFailure(ofctl.dump(bridge));
    if (dumped instanceof Error) return undefined;
    for (const { cookie, table, priority, match, actions } of dumped)
      if (!isLearned(cookie)) flows.add([bridge, table, priority, ...match, actions].join(" "));
  }
  return flows;
}

async function takePicture(settings: Settings): Promise<Picture> {
  const status = await runningStatus();
  const ports = status && (await agentClient().ask({ ask: "ports" }).catch(unlessRunning));
  return { status, ports: ports ?? [], flows: settings ? await readFlows(settings) : undefined };
}

/** A port's report to the server follows the sync, so `installed` and `up` count as one. */
function standingsOf({ ports }: Picture): Map<string, string> {
  return new Map(
    ports.map(({ id, state, localVlan, reason }) => [
      id,
      state === "up" || state === "installed" ? `wired to local VLAN ${localVlan ?? ""}` : `${state}: ${reason ?? ""}`,
    ]),
  );
}

function compare(before: Picture, after: Picture): Changes {
  const [old, now] = [standingsOf(before), standingsOf(after)];
  const ids = before.status?.lastSync ? [...new Set([...old.keys(), ...now.keys()])] : [];
  const kept = [...(after.flows ?? [])].filter((flow) => before.flows?.has(flow)).length;
  return {
    flows:
      before.flows && after.flows ? { kept, added: after.flows.size - kept, removed: before.flows.size - kept } : null,
    ports: ids
      .map((id) => ({ id, before: old.get(id) ?? null, after: now.get(id) ?? null }))
      .filter((port) => port.before !== port.after),
  };
}

/** Starting the unit stops the Python agent, and would not stop a holdfast that something else has started. */
async function findBlocker(unit: string, settings: Settings, running: Status | undefined): Promise<string | undefined> {
  if (settings && thisMachine.listensOn(settings.bridges.controller.port))
    return `this host runs the Python agent. To take over from it, use "holdfast take-over"`;
  const pid = Number((await propertiesOf(unit, "MainPID")).MainPID);
  return running && pid === 0 ? `the running agent (pid ${running.pid}) does not belong to ${unit}` : undefined;
}

/** The unit's own world decides. Files that the caller names must pass too. */
async function checkFor(unit: Unit | undefined, sources: Sources): Promise<Verdict> {
  const canAsk = unit !== undefined && commandFor(unit, []) !== undefined;
  if (canAsk && !namesConfiguration(sources)) return checkAs(unit);
  const examination = await examine(sources);
  if (canAsk && examination.exitCode === Exit.good) return checkAs(unit);
  return verdictOf(reportOf(examination), examination.exitCode);
}

function renderChanges(status: Status, previous: Status | undefined, { flows, ports }: Changes): string[] {
  const upgraded = previous && previous.version !== status.version;
  return columns([
    ["Version", upgraded ? `${previous.version} -> ${status.version}` : status.version],
    ["Flows", flows ? `${flows.kept} as before, ${flows.added} added, ${flows.removed} removed` : "not compared"],
    ["Ports", describePorts(status)],
    ...ports.map(({ id, before, after }) => ["", `${id}: ${before ?? "not plugged"} -> ${after ?? "not plugged"}`]),
  ]);
}

export async function restart(
  sources: Sources,
  options: Format & { dryRun?: boolean; force?: boolean; timeout: number },
): Promise<number> {
  const found = commandsSystemd() ? await findService() : undefined;
  const service = found && !options.dryRun ? await refreshed(found) : found;
  const unit = service?.name ?? OWN_UNIT;
  const verdict = await checkFor(service, sources);
  const { settings, exitCode } = verdict;
  // The host's warnings say what a restart would switch off.
  const told = [...failedChecks(verdict), "host"];
  const problems = verdict.problems.filter(({ check }) => told.includes(check));
  if (!options.json) print(describeProblems(problems), process.stderr);
  const untouched = { restarted: false, problems, seconds: null, previousVersion: null, changes: null, status: null };
  const refuse = (reason: string, code: number): number => {
    show(options, { ...untouched, reason }, () => []);
    if (!options.json) print([`Refused, and nothing was touched: ${reason}.`], process.stderr);
    return code;
  };
  if (exitCode !== Exit.good && !options.force) return refuse(describeFailure(verdict), exitCode);
  const before = await takePicture(settings);
  const blocker = options.force ? undefined : await findBlocker(unit, settings, before.status);
  if (blocker !== undefined) return refuse(blocker, Exit.no);
  if (options.dryRun) {
    show(options, { ...untouched, reason: null }, () => [`A restart of ${unit} would go ahead. Nothing was changed.`]);
    return Exit.good;
  }

  const began = performance.now();
  await systemctl("restart", unit);
  // What the checks found wrong will not go away by itself, so there is no point in waiting for a sync.
  const { last: status } = await awaitSync("watch-status", exitCode === Exit.good ? options.timeout : 0, options);
  const tookMs = performance.now() - began;
  const changes = compare(before, await takePicture(settings));
  const synced = status.phase === "in-sync";
  const report = {
    restarted: true,
    reason: status.reason,
    problems,
    seconds: Math.round(tookMs) / 1000,
    previousVersion: before.status?.version ?? null,
    changes: synced ? changes : null,
    status,
  };
  show(options, report, () =>
    synced
      ? [`Restarted, and in sync after ${duration(tookMs)}.`, "", ...renderChanges(status, before.status, changes)]
      : [`Restarted, but after ${duration(tookMs)} it is ${describePhase(status)}.`],
  );
  return synced ? Exit.good : Exit.no;
}

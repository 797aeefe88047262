// The safe restart: an agent that works is not traded for one that could only hold.
import { execa } from "execa";
import { thisMachine } from "../dataplane/machine.js";
import { isPythonAgentRunning } from "../agent/preflight.js";
import type { Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import { isLearned } from "../ovs/openflow/actions.js";
import { Ofctl } from "../ovs/openflow/ofctl.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { Exit, Failure } from "../control/protocol.js";
import type { PortStatus, Status } from "../control/shapes.js";
import { agentClient, awaitSync } from "./ask.js";
import { examine, problemsOf, renderProblems } from "./check.js";
import { describePhase, describePorts } from "./render/status.js";
import { commandLog } from "./settings.js";
import { columns, duration, print, show, type Format } from "./terminal.js";
import { orFailure } from "../util/errors.js";

const UNIT = "holdfast.service";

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

async function systemctl(...args: string[]): Promise<string> {
  const result = await execa("systemctl", args, { reject: false });
  if (!result.failed) return result.stdout;
  const said = (result.stderr || (result.shortMessage ?? "")).replace(/\s*\n\s*/g, " ");
  throw new Failure(Exit.no, `"systemctl ${args.join(" ")}" failed: ${said}`);
}

async function readFlows(settings: Settings): Promise<Set<string> | undefined> {
  const ofctl = new Ofctl(settings.ovsRunDirectory, commandLog(false));
  const flows = new Set<string>();
  for (const bridge of bridgeNames(settings)) {
    const dumped = await orFailure(ofctl.dump(bridge));
    if (dumped instanceof Error) return undefined;
    for (const { cookie, table, priority, match, actions } of dumped)
      if (!isLearned(cookie)) flows.add([bridge, table, priority, ...match, actions].join(" "));
  }
  return flows;
}

async function takePicture(settings: Settings | undefined): Promise<Picture> {
  const client = agentClient();
  const absent = (error: unknown): undefined => {
    if (error instanceof Failure && error.exitCode === Exit.notRunning) return undefined;
    throw error;
  };
  const status = await client.ask({ ask: "status" }).catch(absent);
  const ports = status && (await client.ask({ ask: "ports" }).catch(absent));
  return { status, ports: ports ?? [], flows: settings && (await readFlows(settings)) };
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
async function findBlocker(settings: Settings | undefined, running: Status | undefined): Promise<string | undefined> {
  if (settings && isPythonAgentRunning(settings, thisMachine))
    return `this host runs the Python agent. To take over from it, use "systemctl start holdfast"`;
  const pid = Number(await systemctl("show", "--value", "--property=MainPID", UNIT));
  return running && pid === 0 ? `the running agent (pid ${running.pid}) does not belong to ${UNIT}` : undefined;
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
  options: Format & { force?: boolean; timeout: number },
): Promise<number> {
  const { settings, findings, exitCode } = await examine(sources);
  const errors = findings.filter(({ outcome }) => outcome === "failed");
  // The host's warnings say what a restart would switch off.
  const told = findings.filter(({ name, outcome }) => outcome === "failed" || name === "host");
  const problems = problemsOf(told);
  if (!options.json) print(renderProblems(told), process.stderr);
  const refuse = (reason: string, code: number): number => {
    const report = {
      restarted: false,
      reason,
      problems,
      seconds: null,
      previousVersion: null,
      changes: null,
      status: null,
    };
    show(options, report, () => []);
    if (!options.json) print([`Refused, and nothing was touched: ${reason}.`], process.stderr);
    return code;
  };
  if (exitCode !== Exit.good && !options.force)
    return refuse(`the check of the ${errors.map(({ name }) => name).join(" and the ")} failed`, exitCode);
  const before = await takePicture(settings);
  const blocker = options.force ? undefined : await findBlocker(settings, before.status);
  if (blocker !== undefined) return refuse(blocker, Exit.no);

  const began = performance.now();
  await systemctl("restart", UNIT);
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

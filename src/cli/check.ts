// Would holdfast run here? It looks at everything that it can, writes nothing, and tells all problems at once.
import { execa } from "execa";
import { dryRun } from "../agent/dry-run.js";
import type { Loss } from "../agent/feature.js";
import { ConfigError, findConfigErrors, findLosses, findOldSwitch, isPythonAgentRunning } from "../agent/preflight.js";
import { needsOf } from "../agent/preflight.js";
import { findSwitch } from "../dataplane/adoption.js";
import { thisMachine } from "../dataplane/machine.js";
import { findDeniedSocket } from "../ovs/access.js";
import { Vswitchd } from "../ovs/openflow/vswitchd.js";
import { orFailure, Retryable } from "../util/errors.js";
import { thisHost } from "./host.js";
import type { ThisHost } from "../agent/reconciler.js";
import { describeProblem, loadConfig, viewSettings, type Config, type Problem, type Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { BrokerError, FlagMismatch } from "../messaging/errors.js";
import type { SwitchView } from "../model/switch.js";
import { withServer, ServerTooOld } from "../neutron/probe.js";
import { readSwitch } from "../ovs/ovsdb/ovsdb.js";
import { Exit } from "../control/protocol.js";
import { commandLog, isDebugging } from "./settings.js";
import { IN_TWIN } from "./systemd/twin.js";
import { columns, count, show, type Format } from "./terminal.js";
import { FEATURES } from "../features/index.js";

const NAMES = ["configuration", "switch", "host", "broker", "server"] as const;
type Name = (typeof NAMES)[number];

interface Finding {
  readonly name: Name;
  readonly outcome: "ok" | "failed" | "skipped";
  readonly detail: string;
  readonly problems: readonly Problem[];
}

export interface Examination {
  readonly settings: Settings | undefined;
  readonly findings: readonly Finding[];
  readonly exitCode: number;
}

const BROKER_FIXES: Record<BrokerError["kind"], string> = {
  unreachable: "Start RabbitMQ, or correct the hosts in transport_url and the way to them",
  login: "Correct the user and the password in transport_url",
  vhost: "Correct the virtual host in transport_url, or give the user rights to it",
  tls: "Correct the ssl options of [oslo_messaging_rabbit]",
  refused: "Give the user of transport_url the rights that the Python agent has",
};

const MOST_PORTS = 10;
export const PYTHON_IS_RUNNING = "neutron-openvswitch-agent is running";

/** What the switch has, as far as it could be read. */
interface SwitchSide {
  readonly finding: Finding;
  readonly view?: SwitchView;
  readonly hasFlows?: boolean;
  readonly losses?: readonly Loss[];
}

const isError = ({ severity }: Problem): boolean => severity === "error";

function found(name: Name, detail: string, problems: readonly Problem[] = []): Finding {
  const failed = problems.some(isError);
  return { name, outcome: failed ? "failed" : "ok", detail: failed ? "" : detail, problems };
}

function failed(name: Name, message: string, fix: string): Finding {
  return found(name, "", [{ severity: "error", message: message.replace(/\.$/, ""), fix }]);
}

function skipped(name: Name, detail: string): Finding {
  return { name, outcome: "skipped", detail, problems: [] };
}

async function missingTools(): Promise<Problem[]> {
  const packages = { "ovs-ofctl": "Open vSwitch", setpriv: "util-linux" };
  const tried = Object.entries(packages).map(async ([tool, source]): Promise<Problem[]> => {
    const result = await execa(tool, ["--version"], { reject: false });
    return result.failed ? [{ severity: "error", message: `cannot run ${tool}`, fix: `Install ${source}` }] : [];
  });
  return (await Promise.all(tried)).flat();
}

async function examineSwitch({ settings, sw, features, machine }: ThisHost): Promise<SwitchSide> {
  const denial = await findDeniedSocket(settings);
  if (denial) return { finding: failed("switch", denial.message, denial.fix) };
  const vswitchd = new Vswitchd(settings.ovsRunDirectory, settings.bridges.integration, 5000);
  const [view, answer, problems] = await Promise.all([
    orFailure(readSwitch(settings.ovsdb)),
    orFailure(vswitchd.call("version")),
    missingTools(),
  ]);
  const tooOld = typeof answer === "string" ? findOldSwitch(answer) : undefined;
  if (tooOld) problems.push({ severity: "error", message: tooOld.message, fix: "Upgrade it first" });
  const readFlows = async (rows: SwitchView): Promise<Pick<SwitchSide, "hasFlows" | "losses">> => {
    const flows = await findSwitch(settings, sw.ofctl, rows);
    return { hasFlows: flows.pipeline !== "none", losses: await findLosses(features, settings, flows, machine) };
  };
  const readable = !(view instanceof Error || answer instanceof Error) && problems.length === 0;
  const flows = readable ? await orFailure(readFlows(view)) : undefined;
  const fix = "Start Open vSwitch, and run this as the user that owns its sockets";
  for (const outcome of [view, answer, flows])
    if (outcome instanceof Error) problems.push({ severity: "error", message: outcome.message, fix });
  const [version = ""] = String(answer)
    .replace(/^.*?\((.*?)\)/, "$1")
    .split("\n");
  const finding = found("switch", version, problems);
  return view instanceof Error ? { finding } : { finding, view, ...(flows instanceof Error ? {} : flows) };
}

function hostProblems(
  config: Config,
  { settings, machine }: ThisHost,
  view: SwitchView,
  losses: readonly Loss[] = [],
): Problem[] {
  const mistakes = findConfigErrors(settings, view, machine).map(({ option, message, fix }) =>
    config.problemAt(option, message, fix),
  );
  for (const { option, message, fix, refused = false, outOfSync = false } of losses)
    mistakes.push({ ...config.problemAt(option, message, fix), severity: refused || outOfSync ? "error" : "warning" });
  if (isPythonAgentRunning(settings, machine)) {
    mistakes.push({
      severity: "warning",
      message: PYTHON_IS_RUNNING,
      fix: '"holdfast take-over" stops it, and so does starting holdfast.service',
    });
  }
  return mistakes;
}

/** The running ports for which a start would hold. */
async function portProblems(
  config: Config,
  host: ThisHost,
  { view, hasFlows }: SwitchSide,
): Promise<Problem[] | Error> {
  if (!view || !hasFlows) return [];
  const run = await withServer(host.settings, host.log, (api) => dryRun(host, view, api)).catch((error: unknown) => {
    if (error instanceof Retryable || error instanceof ConfigError) return error;
    throw error;
  });
  // `hostProblems` has listed what the agent refuses to start with.
  if (run instanceof Error) return run instanceof ConfigError ? [] : run;
  const { cutOffs = [] } = run.hold ?? {};
  const others = cutOffs.length - MOST_PORTS;
  return cutOffs.slice(0, MOST_PORTS).map(({ reason, option }, i): Problem => {
    const message = i === MOST_PORTS - 1 && others > 0 ? `${reason}. So would ${count(others, "more port")}` : reason;
    const fix = `${option ? "Correct the option" : "Correct the port"}, or move the port off this host first`;
    return option ? config.problemAt(option, message, fix) : { severity: "error", message, fix };
  });
}

async function examineServer(settings: Settings, log: Log): Promise<[broker: Finding, server: Finding]> {
  const outcome = await orFailure(withServer(settings, log, (_api, broker) => Promise.resolve(broker)));
  if (!(outcome instanceof Error)) return [found("broker", outcome), found("server", "neutron-server answers")];
  if (outcome instanceof BrokerError || outcome instanceof FlagMismatch) {
    const fix =
      outcome instanceof BrokerError ? BROKER_FIXES[outcome.kind] : `Set ${outcome.option} as the server has it`;
    return [failed("broker", outcome.message, fix), skipped("server", "it is asked through the broker")];
  }
  const fix =
    outcome instanceof ServerTooOld
      ? "Upgrade it first"
      : "Start neutron-server and its database, and compare its transport_url and control_exchange with this host's";
  return [found("broker", "connected"), failed("server", outcome.message, fix)];
}

async function examineLive(config: Config, settings: Settings, log: Log): Promise<Finding[]> {
  const here = thisHost(settings, log);
  const [ovs, [broker, server]] = await Promise.all([examineSwitch(here), examineServer(settings, log)]);
  if (!ovs.view) return [ovs.finding, skipped("host", "the switch cannot be read"), broker, server];
  const problems = hostProblems(config, here, ovs.view, ovs.losses);
  const ports = server.outcome === "ok" ? await portProblems(config, here, ovs) : [];
  const host = found(
    "host",
    "the bridges and addresses are as configured",
    problems.concat(ports instanceof Error ? [] : ports),
  );
  const fix = "Look into the server's log, and try again";
  return [ovs.finding, host, broker, ports instanceof Error ? failed("server", ports.message, fix) : server];
}

export async function examine(sources: Sources, { offline = false } = {}): Promise<Examination> {
  const config = loadConfig(sources, FEATURES);
  const { settings } = config;
  const why = settings ? "offline" : "the configuration has mistakes";
  const live =
    settings && !offline
      ? await examineLive(config, settings, commandLog(isDebugging(sources)))
      : NAMES.slice(1).map((name) => skipped(name, why));
  const findings = [found("configuration", `for host ${settings?.host ?? ""}`, config.problems), ...live];
  const failures = findings.filter(({ outcome }) => outcome === "failed");
  const isMistake = failures.some(({ name }) => name === "configuration" || name === "host");
  return { settings, findings, exitCode: isMistake ? Exit.mistake : failures.length > 0 ? Exit.no : Exit.good };
}

function problemsOf(findings: readonly Finding[]): Record<string, string | number | null>[] {
  return findings.flatMap(({ name, problems }) =>
    problems.map(({ severity, file = null, line = null, option = null, message, fix }) => ({
      check: name,
      severity,
      file,
      line,
      option,
      message,
      mend: fix,
    })),
  );
}

function renderProblems(findings: readonly Finding[]): string[] {
  return findings
    .flatMap(({ problems }) => problems)
    .map((problem) => `${problem.severity}: ${describeProblem(problem)}`);
}

function conclusionOf(findings: readonly Finding[]): string {
  const errors = findings.flatMap(({ problems }) => problems.filter(isError)).length;
  if (errors > 0) return `holdfast would not come into sync here: ${count(errors, "error")}.`;
  return findings.some(({ outcome }) => outcome === "skipped")
    ? "The configuration is good."
    : "holdfast would run here.";
}

/** In whose world the check has run. */
function runtimeOf(): { node: string; uid: number | null; unit: string | null } {
  return { node: process.versions.node, uid: process.geteuid?.() ?? null, unit: process.env[IN_TWIN] ?? null };
}

export function reportOf({ settings, findings, exitCode }: Examination): object {
  return {
    ok: exitCode === Exit.good,
    runtime: runtimeOf(),
    checks: findings.map(({ name, outcome, detail }) => ({ name, outcome, detail: detail || null })),
    problems: problemsOf(findings),
    settings: settings ? viewSettings(settings) : null,
    needs: (settings ? needsOf(FEATURES, settings, thisMachine) : []).map(
      ({ capabilities, service = [], folders = [] }) => ({ capabilities, service, folders }),
    ),
  };
}

export async function check(sources: Sources, options: Format & { offline?: boolean }): Promise<number> {
  const examination = await examine(sources, options);
  const { findings, exitCode } = examination;
  const { node, uid, unit } = runtimeOf();
  const problems = renderProblems(findings);
  show(options, reportOf(examination), () => [
    `Checked on Node.js ${node}, as user ${uid ?? ""}${unit === null ? "" : `, with the settings of ${unit}`}.`,
    "",
    ...columns(findings.map(({ name, outcome, detail }) => [name, outcome === "failed" ? "FAILED" : outcome, detail])),
    ...(problems.length > 0 ? ["", ...problems] : []),
    "",
    conclusionOf(findings),
  ]);
  return exitCode;
}

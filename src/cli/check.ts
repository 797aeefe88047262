// Would holdfast run here? It looks at everything that it can, writes nothing, and tells all problems at once.
import { execa } from "execa";
import { readInheritance, type Inheritance } from "../agent/inheritance.js";
import { thisMachine } from "../agent/machine.js";
import { findMistakes, findOldSwitch, findPythonAgent } from "../agent/preflight.js";
import { isForeseen } from "../agent/world.js";
import { describeProblem, loadConfig, viewSettings, type Config, type Problem, type Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import { BrokerError, FlagMismatch } from "../messaging/errors.js";
import type { SwitchView } from "../model/switch.js";
import { probeServer } from "../neutron/probe.js";
import { ServerTooOld } from "../neutron/release.js";
import { Ofctl } from "../openflow/ofctl.js";
import { Vswitchd } from "../openflow/vswitchd.js";
import { readSwitch } from "../ovsdb/ovsdb.js";
import { Exit, Failure } from "../status/protocol.js";
import { forecast } from "./forecast.js";
import { commandLog, isDebugging } from "./settings.js";
import { columns, count, show, type Format } from "./terminal.js";

const NAMES = ["configuration", "switch", "host", "broker", "server"] as const;
type Name = (typeof NAMES)[number];

export interface Finding {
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

const BROKER_MENDS: Record<BrokerError["kind"], string> = {
  unreachable: "Start RabbitMQ, or correct the hosts in transport_url and the way to them",
  login: "Correct the user and the password in transport_url",
  vhost: "Correct the virtual host in transport_url, or give the user rights to it",
  tls: "Correct the ssl options of [oslo_messaging_rabbit]",
  refused: "Give the user of transport_url the rights that the Python agent has",
};

const MOST_PORTS = 10;

/** What the switch has, as far as it could be read. */
interface SwitchSide {
  readonly finding: Finding;
  readonly view?: SwitchView;
  readonly inheritance?: Inheritance;
}

const isError = ({ severity }: Problem): boolean => severity === "error";

function found(name: Name, detail: string, problems: readonly Problem[] = []): Finding {
  const failed = problems.some(isError);
  return { name, outcome: failed ? "failed" : "ok", detail: failed ? "" : detail, problems };
}

function failed(name: Name, message: string, mend: string): Finding {
  return found(name, "", [{ severity: "error", message: message.replace(/\.$/, ""), mend }]);
}

function skipped(name: Name, detail: string): Finding {
  return { name, outcome: "skipped", detail, problems: [] };
}

function foreseen(error: unknown): Error {
  if (isForeseen(error)) return error;
  throw error;
}

async function missingTools(): Promise<Problem[]> {
  const packages = { "ovs-ofctl": "Open vSwitch", setpriv: "util-linux" };
  const tried = Object.entries(packages).map(async ([tool, source]): Promise<Problem[]> => {
    const result = await execa(tool, ["--version"], { reject: false });
    return result.failed ? [{ severity: "error", message: `cannot run ${tool}`, mend: `Install ${source}` }] : [];
  });
  return (await Promise.all(tried)).flat();
}

async function examineSwitch(settings: Settings, log: Log): Promise<SwitchSide> {
  const vswitchd = new Vswitchd(settings.ovsRunDirectory, settings.bridges.integration, 5000);
  const [view, answer, problems] = await Promise.all([
    readSwitch(settings.ovsdb).catch(foreseen),
    vswitchd.call("version").catch(foreseen),
    missingTools(),
  ]);
  const tooOld = typeof answer === "string" ? findOldSwitch(answer) : undefined;
  if (tooOld) problems.push({ severity: "error", message: tooOld.message, mend: "Upgrade it first" });
  const mend = "Start Open vSwitch, and run this as the user that owns its sockets";
  const ofctl = new Ofctl(settings.ovsRunDirectory, log);
  const readable = !(view instanceof Error || answer instanceof Error) && problems.length === 0;
  const inheritance = readable ? await readInheritance({ settings, ofctl }, view).catch(foreseen) : undefined;
  for (const outcome of [view, answer, inheritance])
    if (outcome instanceof Error) problems.push({ severity: "error", message: outcome.message, mend });
  const finding = found(
    "switch",
    String(answer)
      .replace(/^.*?\((.*?)\)/, "$1")
      .split("\n")[0] ?? "",
    problems,
  );
  if (view instanceof Error) return { finding };
  return { finding, view, inheritance: inheritance instanceof Error ? undefined : inheritance };
}

function hostProblems(config: Config, settings: Settings, view: SwitchView, inheritance?: Inheritance): Problem[] {
  const mistakes = findMistakes(settings, view, thisMachine).map(({ option, message, mend }) =>
    config.problemAt(option, message, mend),
  );
  for (const { option, message, mend, refused } of inheritance?.losses ?? [])
    mistakes.push({ ...config.problemAt(option, message, mend), severity: refused ? "error" : "warning" });
  if (findPythonAgent(settings, thisMachine)) {
    const message = "neutron-openvswitch-agent is running";
    mistakes.push({
      severity: "warning",
      message,
      mend: "Starting holdfast.service stops it. Stop it yourself if you run holdfast otherwise",
    });
  }
  return mistakes;
}

/** The running ports for which a start would hold. */
async function portProblems(
  config: Config,
  settings: Settings,
  log: Log,
  { view, inheritance }: SwitchSide,
): Promise<Problem[] | Error> {
  if (!view || !inheritance || inheritance.pipeline === "none") return [];
  const made = await forecast(settings, log, view, inheritance).catch((error: unknown) =>
    error instanceof Failure ? error : foreseen(error),
  );
  if (made instanceof Error) return made;
  const others = made.cutOffs.length - MOST_PORTS;
  return made.cutOffs.slice(0, MOST_PORTS).map(({ reason, option }, i): Problem => {
    const message = i === MOST_PORTS - 1 && others > 0 ? `${reason}. So would ${count(others, "more port")}` : reason;
    const mend = `${option ? "Correct the option" : "Correct the port"}, or move the port off this host first`;
    return option ? config.problemAt(option, message, mend) : { severity: "error", message, mend };
  });
}

async function examineServer(settings: Settings, log: Log): Promise<[broker: Finding, server: Finding]> {
  const outcome = await probeServer(settings, log).catch(foreseen);
  if (!(outcome instanceof Error)) return [found("broker", outcome.broker), found("server", "neutron-server answers")];
  if (outcome instanceof BrokerError || outcome instanceof FlagMismatch) {
    const mend =
      outcome instanceof BrokerError ? BROKER_MENDS[outcome.kind] : `Set ${outcome.option} as the server has it`;
    return [failed("broker", outcome.message, mend), skipped("server", "it is asked through the broker")];
  }
  const mend =
    outcome instanceof ServerTooOld
      ? "Upgrade it first"
      : "Start neutron-server and its database, and compare its transport_url and control_exchange with this host's";
  return [found("broker", "connected"), failed("server", outcome.message, mend)];
}

async function examineLive(config: Config, settings: Settings, log: Log): Promise<Finding[]> {
  const [ovs, [broker, server]] = await Promise.all([examineSwitch(settings, log), examineServer(settings, log)]);
  if (!ovs.view) return [ovs.finding, skipped("host", "the switch cannot be read"), broker, server];
  const problems = hostProblems(config, settings, ovs.view, ovs.inheritance);
  const ports = server.outcome === "ok" ? await portProblems(config, settings, log, ovs) : [];
  const host = found(
    "host",
    "the bridges and addresses are as configured",
    problems.concat(ports instanceof Error ? [] : ports),
  );
  const mend = "Look into the server's log, and try again";
  return [ovs.finding, host, broker, ports instanceof Error ? failed("server", ports.message, mend) : server];
}

export async function examine(sources: Sources, { offline = false } = {}): Promise<Examination> {
  const config = loadConfig(sources);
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

export function problemsOf(findings: readonly Finding[]): Record<string, string | number | null>[] {
  return findings.flatMap(({ name, problems }) =>
    problems.map(({ severity, file = null, line = null, option = null, message, mend }) => ({
      check: name,
      severity,
      file,
      line,
      option,
      message,
      mend,
    })),
  );
}

export function renderProblems(findings: readonly Finding[]): string[] {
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

export async function check(sources: Sources, options: Format & { offline?: boolean }): Promise<number> {
  const { settings, findings, exitCode } = await examine(sources, options);
  const report = {
    ok: exitCode === Exit.good,
    checks: findings.map(({ name, outcome, detail }) => ({ name, outcome, detail: detail || null })),
    problems: problemsOf(findings),
    settings: settings ? viewSettings(settings) : null,
  };
  const problems = renderProblems(findings);
  show(options, report, () => [
    ...columns(findings.map(({ name, outcome, detail }) => [name, outcome === "failed" ? "FAILED" : outcome, detail])),
    ...(problems.length > 0 ? ["", ...problems] : []),
    "",
    conclusionOf(findings),
  ]);
  return exitCode;
}

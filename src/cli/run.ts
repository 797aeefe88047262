// The agent as a process: its log, its signals, its socket and what systemd hears of it.
import { ServerLink } from "../neutron/link.js";
import type { AgentState } from "../neutron/report.js";
import { findDeniedSocket } from "../ovs/access.js";
import { thisHost } from "./host.js";
import { Agent } from "../agent/agent.js";
import { ConfigError, TooOld } from "../agent/preflight.js";
import { watchFiles } from "../config/changes.js";
import { describeProblem, loadConfig, type Config, type Sources } from "../config/load.js";
import type { LogSettings, Settings } from "../config/settings.js";
import { createLog, type ManagedLog } from "../service/log.js";
import { answersOf } from "../diagnostics/answers.js";
import { Notifier } from "../service/notify.js";
import { Exit, Failure } from "../control/protocol.js";
import { statusOf } from "../diagnostics/status.js";
import { StatusSocket } from "../control/socket.js";
import { Supervision } from "../service/supervision.js";
import { AgentConflict, stackOf } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { print } from "./terminal.js";
import { FEATURES } from "../features/index.js";
import type { Status } from "../control/shapes.js";
import { Recorder } from "../diagnostics/recorder.js";
import { StateFile } from "../saved-state/file.js";
import { Directory } from "../neutron/directory.js";

/** A file that has become wrong must not stop a running agent, nor keep logrotate from taking the old log away. */
function reloaderOf(sources: Sources, initial: LogSettings, log: ManagedLog): () => void {
  let current = initial;
  return () => {
    const { settings, problems } = loadConfig(sources, FEATURES);
    current = settings?.log ?? current;
    log.reconfigure(current);
    for (const problem of problems) log.warn(describeProblem(problem));
    if (settings) log.info("Read the log options again. All others take a restart");
    else log.warn("The configuration has mistakes, so the log options stay as they were");
  };
}

/** The server keeps these keys with the agent's row, so its API tells which hosts run which holdfast. */
function heartbeatOf({ heartbeat, phase }: Agent): AgentState | undefined {
  const own = { holdfast_version: VERSION, holdfast_phase: phase.name };
  return heartbeat && { ...heartbeat, configurations: { ...heartbeat.configurations, ...own } };
}

async function serve(
  sources: Sources,
  settings: Settings,
  log: ManagedLog,
  changedFiles: () => readonly string[],
): Promise<void> {
  // Not a mistake that ends the restarts: a unit of Open vSwitch may hand its sockets over a moment after it makes them.
  const denial = await findDeniedSocket(settings);
  if (denial) throw new Failure(Exit.no, `Cannot reach Open vSwitch: ${denial.message}. ${denial.fix}.`);
  const recorder = new Recorder(settings.stateDirectory, log);
  const host = thisHost(settings, recorder.log);
  const server = new ServerLink(settings, recorder.log, () => heartbeatOf(agent));
  const agent: Agent = new Agent({ ...host, server, stateFile: new StateFile(settings.stateDirectory) });
  const answers = answersOf(agent, host.sw, log, { recorder, directory: new Directory(server), changedFiles });
  const socket = new StatusSocket(settings.runtimeDirectory, answers, log);
  const supervision = new Supervision(agent, new Notifier(log));
  const reload = reloaderOf(sources, settings.log, log);
  for (const signal of ["SIGTERM", "SIGINT"])
    process.on(signal, () => {
      recorder.log.info(`Stopping on ${signal}`, { event: "stopped", signal });
      agent.stop();
    });
  process.on("SIGHUP", () => supervision.reload(reload));

  // Before OVSDB is waited for, so that an operator can ask what is being waited for.
  await socket.open({ chosen: Boolean(process.env.RUNTIME_DIRECTORY) });
  const { metrics } = settings;
  const look = (): Status => statusOf(agent.snapshot(), recorder.troubles, changedFiles());
  const http =
    metrics && (await import("../service/http.js")).serveHttp(metrics, look, log, () => recorder.drops?.totals);
  if (process.env.NOTIFY_SOCKET) supervision.start();
  recorder.log.info(`holdfast ${VERSION} starts on ${settings.host}`, { event: "started", version: VERSION });
  try {
    await agent.run(() => {
      recorder.start(agent);
      return socket.secure();
    });
  } finally {
    supervision.stop();
    http?.close();
    socket.close();
    await recorder.stop();
  }
}

/** Logs why the agent ends, and returns the exit code. */
function explain(error: unknown, config: Config, log: ManagedLog): number {
  if (error instanceof ConfigError) {
    log.error(describeProblem(config.problemAt(error.option, error.message, error.fix)));
    return Exit.mistake;
  }
  if (error instanceof TooOld) {
    log.error(`${error.message}. Upgrade it first.`);
    return Exit.mistake;
  }
  if (error instanceof AgentConflict || error instanceof Failure) {
    log.error(error.message);
    return error instanceof Failure ? error.exitCode : Exit.no;
  }
  log.error(`Ending on an unexpected error. The flows stay in place. ${stackOf(error)}`);
  return Exit.unexpected;
}

/** Returns the exit code. */
export async function run(sources: Sources): Promise<number> {
  const changedFiles = watchFiles(sources);
  const config = loadConfig(sources, FEATURES);
  if (config.settings === undefined) {
    print(
      config.problems.map((problem) => `${problem.severity}: ${describeProblem(problem)}`),
      process.stderr,
    );
    return Exit.mistake;
  }
  const log = createLog(config.settings.log);
  for (const problem of config.problems) log.warn(describeProblem(problem));
  process.on("uncaughtException", (error) => process.exit(explain(error, config, log)));
  try {
    await serve(sources, config.settings, log, changedFiles);
    log.info("Stopped. The flows stay in place");
    return Exit.good;
  } catch (error) {
    return explain(error, config, log);
  } finally {
    log.close();
  }
}

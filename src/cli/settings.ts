// For the commands that read the configuration and then act on their own, beside the agent.
import { describeProblem, loadConfig, type Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { Exit, Failure } from "../control/protocol.js";
import { print } from "./terminal.js";
import { FEATURES } from "../features/index.js";

/** To the terminal, and never into the agent's own log file. */
export function commandLog(debug: boolean): Log {
  const detail = (message: string): void => print(debug ? [message] : [], process.stderr);
  return { debug: detail, info: detail, warn: detail, error: detail };
}

export function settingsFrom(sources: Sources): Settings {
  const { settings, problems } = loadConfig(sources, FEATURES);
  if (settings) return settings;
  const errors = problems.filter(({ severity }) => severity === "error").map(describeProblem);
  const rest = errors.length > 1 ? ` "holdfast check" lists ${errors.length - 1} more.` : "";
  throw new Failure(Exit.mistake, `${errors[0] ?? ""}${rest}`);
}

/** `debug` in a file is meant for the agent. */
export function isDebugging({ overrides }: Sources): boolean {
  return overrides?.debug === "true";
}

// The options that say where the configuration is. They include all that distributions give the Python agent.
import { type Command, Option } from "commander";
import type { FileSource } from "../config/files.js";
import type { Sources } from "../config/load.js";

/** Each sets the option of its name in `[DEFAULT]`. One without help text is accepted, but left out of --help. */
const OVERRIDES: readonly (readonly [flags: string, help?: string, option?: string])[] = [
  ["-d, --debug", "log in detail"],
  ["--use-json", "log one JSON object a line"],
  ["--log-file <path>", "log to this file as well as to standard error"],
  ["--log-dir <path>", "the folder of the log file"],
  ["--logfile <path>", undefined, "log_file"],
  ["--logdir <path>", undefined, "log_dir"],
  ["--log-config-append <path>"],
  ["--log-config <path>"],
  ["--log_config <path>"],
  ["--log-date-format <format>"],
  ["--syslog-log-facility <name>"],
  ["--state_path <path>"],
  ["--use-syslog"],
  ["--use-journal"],
  ["--watch-log-file"],
];

const collected = new WeakMap<Command, Omit<Sources, "env">>();

export function addConfigOptions<C extends Command>(command: C): C {
  const files: FileSource[] = [];
  const overrides: Record<string, string> = {};
  collected.set(command, { files, overrides });

  // Listeners see the two kinds of source in their order on the command line, which decides who wins.
  function add(option: Option, listener: (value: string | undefined) => unknown): void {
    command.addOption(option.hideHelp(!option.description)).on(`option:${option.name()}`, listener);
  }
  add(new Option("--config-file <path>", "read this file (repeatable: the last one wins)"), (path = "") =>
    files.push({ kind: "file", path }),
  );
  add(new Option("--config-dir <path>", "read the *.conf files of this folder (repeatable)"), (path = "") =>
    files.push({ kind: "dir", path }),
  );
  for (const [flags, help, alias] of OVERRIDES) {
    const option = new Option(flags, help);
    const name = alias ?? option.name().replaceAll("-", "_");
    add(option, (value) => (overrides[name] = value ?? "true"));
    if (option.isBoolean()) add(new Option(`--no${option.name()}`), () => (overrides[name] = "false"));
  }
  return command;
}

/** What the parsed command line and the environment say, ready for `loadConfig`. */
export function sourcesOf(command: Command): Sources {
  const sources = collected.get(command);
  if (!sources) throw new TypeError(`${command.name()} has no configuration options`);
  return { ...sources, env: process.env };
}

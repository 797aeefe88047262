import { hostname } from "node:os";
import { resolve } from "node:path";
import { type FileSource, readSource, withDefaults } from "./files.js";
import { type Environment, Given } from "./given.js";
import { facilityOf } from "./logging.js";
import { resolveMessaging } from "./messaging.js";
import { type FeatureOptions, type OptionName, PYTHON_AGENT, supportedOptions } from "./options.js";
import type { Problem } from "./problem.js";
import { resolveReported } from "./reported.js";
import { runtimeDirectoryOf } from "./runtime-directory.js";
import type { CoreSettings, LogSettings, Settings } from "./settings.js";
import { stateDirectoryOf } from "./state-directory.js";
import { resolveBridges, resolveOvsdb } from "./switch.js";
import { unreadLines, unsupportedOptions } from "./unread.js";
import { Values } from "./values.js";

export { describeProblem, type Problem } from "./problem.js";

export interface Sources {
  /** In the order of the command line. */
  readonly files: readonly FileSource[];
  /** Options of `[DEFAULT]` that the command line sets, written as in a file. */
  readonly overrides?: Readonly<Record<string, string>>;
  readonly env: Environment;
}

export interface Config {
  /** Undefined if any problem is an error. */
  readonly settings: Settings | undefined;
  /** Errors first. */
  readonly problems: readonly Problem[];
  /** An error that shows only later, such as a `local_ip` that is not on the host, with the option's file and line. */
  problemAt(option: OptionName, message: string, fix: string): Problem;
}

/** A feature's part in the configuration. */
export interface Configurable extends FeatureOptions {
  /** Returns its fields of `Settings`. A rule between options reports a mistake through `values.refuse`. */
  configure?(values: Values, core: CoreSettings): Partial<Settings>;
}

export function loadConfig({ files, overrides = {}, env }: Sources, features: readonly Configurable[]): Config {
  const supported = supportedOptions(features);
  const sources = withDefaults(files, env.HOME);
  const parsed = sources.flatMap(readSource);
  const values = new Values(new Given(supported, parsed, env, overrides));
  // Options that this host turns out not to need are checked too, unless they are an unnamed extension's.
  const named = values.get("[agent] extensions");
  const inUse = features.filter(({ extension }) => extension === undefined || named.includes(extension));
  values.good(...(Object.keys(supportedOptions(inUse)) as OptionName[]));
  const core = resolveCore(values, env);
  const settings = features.reduce((all, each) => ({ ...all, ...each.configure?.(values, core) }), core) as Settings;

  const problems = [
    ...parsed.flatMap((file) => file.problems),
    // By place, so that the order does not depend on which feature declares an option.
    ...values.problems.toSorted((a, b) => (a.file ?? "").localeCompare(b.file ?? "") || (a.line ?? 0) - (b.line ?? 0)),
    ...unsupportedOptions(values),
    ...parsed.flatMap((file) => unreadLines(file.assignments, supported)),
  ];
  // With nothing but defaults, the agent would take the firewall and the tunnels off a host that has them.
  if (sources.length === 0 && !values.isSet("[DEFAULT] transport_url")) {
    const fix = "Name neutron.conf and openvswitch_agent.ini with --config-file";
    problems.push({ severity: "error", message: "found no configuration that may be read in /etc/neutron", fix });
  }
  const errors = problems.filter(({ severity }) => severity === "error");
  return {
    settings: errors.length === 0 ? settings : undefined,
    problems: [...errors, ...problems.filter(({ severity }) => severity === "warning")],
    problemAt: (option, message, fix) => values.problemAt(option, message, fix),
  };
}

/** The settings as plain data for JSON, with passwords hidden. */
export function viewSettings(settings: Settings): Record<string, unknown> {
  const { messaging, bridges } = settings;
  return {
    ...settings,
    messaging: { ...messaging, hosts: messaging.hosts.map((host) => ({ ...host, password: "***" })) },
    bridges: { ...bridges, mappings: Object.fromEntries(bridges.mappings) },
  };
}

function resolveCore(values: Values, env: Environment): CoreSettings {
  const host = values.get("[DEFAULT] host") ?? hostname();
  const ovsRunDirectory = resolve(env.OVS_RUNDIR || "/var/run/openvswitch");
  return {
    host,
    log: resolveLog(values),
    messaging: resolveMessaging(values),
    ovsdb: resolveOvsdb(values, ovsRunDirectory),
    ovsRunDirectory,
    runtimeDirectory: runtimeDirectoryOf(env),
    stateDirectory: stateDirectoryOf(env),
    bridges: resolveBridges(values),
    firewall: {
      driver: values.get("[securitygroup] firewall_driver"),
      driverNamed: (values.written("[securitygroup] firewall_driver")?.text.replace(/#.*|[\s"']/g, "") ?? "") !== "",
      enabled: values.get("[securitygroup] enable_security_group"),
      permittedEthertypes: [...new Set(values.get("[securitygroup] permitted_ethertypes"))],
    },
    distributedRouting: values.get("[agent] enable_distributed_routing"),
    reportIntervalSeconds: values.get("[agent] report_interval"),
    reported: resolveReported(values, host),
    restoreSavedState: values.get("[holdfast] restore_saved_state"),
    metrics: values.get("[holdfast] metrics_address"),
  };
}

function resolveLog(values: Values): LogSettings {
  const folder = values.get("[DEFAULT] log_dir");
  const name = values.get("[DEFAULT] log_file") ?? (folder === undefined ? undefined : `${PYTHON_AGENT}.log`);
  const usesSyslog = values.get("[DEFAULT] use_syslog");
  const facility = facilityOf(values.get("[DEFAULT] syslog_log_facility"));
  if (usesSyslog && facility === undefined)
    values.refuse("[DEFAULT] syslog_log_facility", "no such facility", "Write one such as LOG_USER or LOG_LOCAL0");
  return {
    ...(usesSyslog && { syslogFacility: facility }),
    debug: values.get("[DEFAULT] debug"),
    json: values.get("[DEFAULT] use_json"),
    file: name === undefined ? undefined : resolve(folder ?? "", name),
  };
}

// Keeps one haproxy running. It is a daemon of its own, so that no request notices a restart of the agent.
import { createHash } from "node:crypto";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Context } from "../../agent/feature.js";
import type { Machine } from "../../dataplane/machine.js";
import { same } from "../../model/same.js";
import { Retryable } from "../../util/errors.js";
import { configOf, filesIn, PROXY_NAME, type Files } from "./haproxy-config.js";
import type { MetadataSettings } from "./options.js";

/** By provider address. */
export type Guests = ReadonlyMap<string, string>;

const PRIVATE = 0o600;
/** A line of commands must fit into haproxy's buffer of 16 KiB. */
const COMMANDS_PER_LINE = 16;
const FIRST_FREE_PORT = 1024;

export function isPrivileged({ listenPort }: MetadataSettings): boolean {
  return listenPort < FIRST_FREE_PORT;
}

function sharedPidFile({ pidFolder }: MetadataSettings): string {
  return join(pidFolder, `${PROXY_NAME}.pid.haproxy`);
}

/** The proxies that either agent has started. A file outlives its process, whose id another may have by now. */
export function findProxies(machine: Machine, settings: MetadataSettings, stateDirectory: string): string[] {
  const pids = [filesIn(stateDirectory).pid, sharedPidFile(settings)].map(
    (path) => machine.readFile(path)?.trim() ?? "",
  );
  const isProxy = (pid: string): boolean => {
    const [program = "", ...args] = machine.readFile(`/proc/${pid}/cmdline`)?.split("\0") ?? [];
    return program.endsWith("haproxy") && args.some((word) => word.includes(PROXY_NAME));
  };
  return [...new Set(pids)].filter((pid) => /^\d+$/.test(pid) && isProxy(pid));
}

interface Running {
  readonly pid: string;
  /** Of all that it was started with, apart from the map. */
  readonly digest: string | undefined;
}

export class Haproxy {
  /** What the proxy has last been seen to know. */
  guests: Guests | undefined;
  private pid: string | undefined;
  private readonly files: Files;
  private readonly machine: Machine;

  constructor(
    private readonly context: Context,
    private readonly settings: MetadataSettings,
  ) {
    this.files = filesIn(context.settings.stateDirectory);
    this.machine = context.machine;
  }

  /** For a start during a server outage: the last run's flows are there, and its proxy may not be. */
  async revive(): Promise<void> {
    const { machine, files, settings, context } = this;
    if (machine.exists(files.map) && findProxies(machine, settings, context.settings.stateDirectory).length === 0)
      await this.ensureRunning();
  }

  /** Rejects with a `Retryable` error. */
  async serve(guests: Guests): Promise<void> {
    const { machine, files } = this;
    const changed = !same(guests, this.guests);
    // A new haproxy must know every guest from its first request on.
    if (changed || !machine.exists(files.map))
      machine.writeFile(files.map, Array.from(guests, (pair) => `${pair.join(" ")}\n`).join(""), PRIVATE);
    const pid = await this.ensureRunning();
    if (changed || pid !== this.pid) await this.updateMap(guests);
    if (pid !== this.pid) this.tellPythonAgent(pid);
    [this.guests, this.pid] = [guests, pid];
  }

  private async running(): Promise<Running | undefined> {
    const info = (await this.machine.ask(this.files.socket, "show info\n")) ?? "";
    const pid = /^Pid: (\d+)$/m.exec(info)?.[1];
    return pid === undefined ? undefined : { pid, digest: /^description: (\w+)$/m.exec(info)?.[1] };
  }

  /** haproxy wants a certificate and its key in one file, and may not have the right to read the operator's. */
  private tlsFiles(): [path: string, content: string][] {
    const { caFile, certFile, keyFile } = this.settings.tls ?? {};
    const read = (path: string | undefined): string => {
      const content = path === undefined ? "" : this.machine.readFile(path);
      if (content === undefined) throw new Retryable(`cannot read ${path ?? ""}`);
      return content;
    };
    return [
      [this.files.ca, read(caFile)],
      [this.files.client, `${read(certFile)}\n${read(keyFile)}`],
    ];
  }

  /** Returns its process id. A proxy that is replaced hands its socket on, and finishes the requests that it has. */
  private async ensureRunning(): Promise<string> {
    const { machine, files, settings, context } = this;
    const dropsRoot = machine.isRoot() && machine.hasCapability("CAP_SETUID") && machine.hasCapability("CAP_SETGID");
    const [config, secrets] = [configOf(settings, files, dropsRoot), this.tlsFiles()];
    const digest = createHash("sha256")
      .update(JSON.stringify([config, secrets]))
      .digest("hex");
    const before = await this.running();
    if (before?.digest === digest) return before.pid;

    for (const [path, content] of secrets) machine.writeFile(path, content, PRIVATE);
    machine.writeFile(files.config, `${config}\nglobal\n  description ${digest}\n`, PRIVATE);
    const old = new Set([before?.pid ?? [], findProxies(machine, settings, context.settings.stateDirectory)].flat());
    // Guests talk to it, so it keeps none of the agent's other capabilities.
    const kept = isPrivileged(settings) && machine.hasCapability("CAP_NET_BIND_SERVICE") ? ",+net_bind_service" : "";
    await machine.run([
      ...(machine.isRoot() ? [] : ["setpriv", `--inh-caps=-all${kept}`, `--ambient-caps=-all${kept}`]),
      ...["haproxy", "-D", "-f", files.config, "-p", files.pid],
      ...(before ? ["-x", files.socket] : []),
      ...(old.size > 0 ? ["-sf", ...old] : []),
    ]);
    const started = await this.running();
    if (started?.digest !== digest) throw new Retryable("haproxy has started, but does not answer");
    context.log.info(`Started the metadata proxy (pid ${started.pid})`);
    return started.pid;
  }

  private async readMap(): Promise<Guests> {
    const listing = await this.machine.ask(this.files.socket, `show map ${this.files.map}\n`);
    if (listing === undefined) throw new Retryable("haproxy has stopped");
    return new Map(Array.from(listing.matchAll(/^0x\w+ (\S+) (\S+)$/gm), ([, key = "", value = ""]) => [key, value]));
  }

  /** haproxy's replies are not quoted, because they could hold a signature. */
  private async updateMap(guests: Guests): Promise<void> {
    const [{ map, socket }, known] = [this.files, await this.readMap()];
    const commands = [
      ...[...known.keys()].filter((address) => !guests.has(address)).map((address) => `del map ${map} ${address}`),
      ...[...guests]
        .filter(([address, entry]) => known.get(address) !== entry)
        .map(([address, entry]) => `${known.has(address) ? "set" : "add"} map ${map} ${address} ${entry}`),
    ];
    if (commands.length === 0) return;
    while (commands.length > 0) await this.machine.ask(socket, `${commands.splice(0, COMMANDS_PER_LINE).join(";")}\n`);
    if (!isDeepStrictEqual(await this.readMap(), guests))
      throw new Retryable("haproxy has not taken the list of guests");
  }

  /** After a hand-back, that agent stops the process that this file names, and starts its own. */
  private tellPythonAgent(pid: string): void {
    const { machine, settings, context } = this;
    // Its folder is not made here: that agent could not use one that root has made.
    if (!machine.exists(settings.pidFolder)) return;
    try {
      machine.writeFile(sharedPidFile(settings), `${pid}\n`, 0o644);
    } catch (error) {
      if (!(error instanceof Retryable)) throw error;
      context.log.warn(`Stop the metadata proxy by hand before the Python agent starts: ${error.message}`);
    }
  }
}

/** A compute node as an operator has it: a real systemd, Debian's /etc/neutron, and holdfast from its .deb. */
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, statSync, writeFileSync } from "node:fs";
import { randomUUID } from "node:crypto";
import { dirname, join } from "node:path";
import type { Host } from "./host.js";
import type { Ini } from "./ini.js";
import { buildPackage } from "./packages.js";
import { CACHE, LOGS, RELEASE, scratch } from "./place.js";
import { attempt, type Outcome, run, sh, words } from "./run.js";
import { waitFor } from "./wait.js";

const CGROUPS = "/run/lab-cgroup";
const NEUTRON_CONF = "/etc/neutron/neutron.conf";
const PYTHON_UNIT = `[Service]
ExecStart=/usr/bin/neutron-openvswitch-agent --config-file=/etc/neutron/plugins/ml2/openvswitch_agent.ini \\
  --config-dir=/etc/neutron/agent.conf.d --config-file=${NEUTRON_CONF}
TimeoutStopSec=15
[Install]
WantedBy=multi-user.target
`;

/** It shares the host's network and switch. Its files are its own, except for /run/lab. */
export class Systemd {
  private init = 0;

  private constructor(readonly host: Host) {}

  /**
   * Give it a host made with `start: false`. Neither holdfast.service nor neutron-openvswitch-agent.service is
   * started, and with `install: false` holdfast is not installed.
   */
  static async boot(host: Host, { install = true } = {}): Promise<Systemd> {
    const systemd = new Systemd(host);
    await Promise.all([systemd.start(), install && buildPackage("deb")]);
    systemd.configure({});
    systemd.write("/etc/systemd/system/neutron-openvswitch-agent.service", PYTHON_UNIT);
    if (install) await systemd.install();
    return systemd;
  }

  /** What to put before a command to run it here, in the environment of a root shell. */
  get enter(): string[] {
    const path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    return ["nsenter", `--target=${this.init}`, "--all", "env", "-i", path, "HOME=/root", "LC_ALL=C.UTF-8"];
  }

  /** Runs a command that must succeed. The first argument is split at blanks, and the rest are passed as they are. */
  run(command: string, ...args: string[]): Promise<string> {
    return run([...this.enter, ...words(command), ...args]);
  }

  /** The same, whatever its exit code. */
  attempt(command: string, ...args: string[]): Promise<Outcome> {
    return attempt([...this.enter, ...words(command), ...args]);
  }

  /** Where the test process finds one of the container's files. */
  path(inside: string): string {
    return `/proc/${this.init}/root${inside}`;
  }

  write(inside: string, content: string): void {
    mkdirSync(dirname(this.path(inside)), { recursive: true });
    writeFileSync(this.path(inside), content);
  }

  /** Changes the host's options, and appends them to Debian's neutron.conf, which keeps its owner and mode. */
  configure(changes: Ini): void {
    this.host.configure(changes);
    const parts = [`${CACHE}/${RELEASE}${NEUTRON_CONF}`, this.host.configFile];
    this.write(NEUTRON_CONF, parts.map((path) => readFileSync(path, "utf8")).join("\n"));
  }

  /** Installs or upgrades the .deb. One that brings no Node.js uses the machine's, which dpkg does not know of. */
  async install(): Promise<void> {
    await this.run("dpkg --install --ignore-depends=nodejs", await buildPackage("deb"));
  }

  show(property: string, unit = "holdfast"): Promise<string> {
    return this.run(`systemctl show --value --property=${property} ${unit}`);
  }

  async waitProperty(property: string, wanted: RegExp, unit = "holdfast"): Promise<void> {
    await waitFor(`${property} of ${unit} to be like ${wanted}`, async () =>
      wanted.test(await this.show(property, unit)),
    );
  }

  journal(...args: string[]): Promise<string> {
    return this.run("journalctl --no-pager --output=cat", ...args);
  }

  private async start(): Promise<void> {
    const { host } = this;
    const cgroup = await newCgroup();
    const env = [`CGROUP=${cgroup}`, `WORK=${scratch(`${host.name}/systemd`)}`, `ROOT=${CACHE}/${RELEASE}`];
    host.onDispose(() => waitFor("the container's cgroup to empty", () => removeCgroup(cgroup)));
    const container = host.service("systemd", ["env", ...env, "bash", join(import.meta.dirname, "systemd-boot.sh")]);
    const children = `/proc/${container.start().pid}/task/${container.pid}/children`;
    await container.until("systemd to run", () => {
      this.init = container.running ? Number(readFileSync(children, "utf8")) : 0;
      return existsSync(this.path("/run/systemd/private"));
    });
    await container.until(
      "the boot",
      async () => (await this.attempt("systemctl is-active lab.target")).exitCode === 0,
    );
    await this.run("systemctl start systemd-journald.service");
    host.onDispose(async () =>
      writeFileSync(`${LOGS}/${host.name}-journal.log`, await this.run("journalctl -o short-precise")),
    );
  }
}

/** A path for a cgroup below this process's own. Cgroups belong to the machine, and outlast a lab that was killed. */
async function newCgroup(): Promise<string> {
  await sh(`mkdir -p ${CGROUPS}; mountpoint -q ${CGROUPS} || unshare --cgroup mount -t cgroup2 cgroup ${CGROUPS}`);
  for (const name of readdirSync(CGROUPS).filter((name) => name.startsWith("holdfast-lab-"))) {
    const made = statSync(join(CGROUPS, name), { throwIfNoEntry: false })?.ctimeMs ?? Date.now();
    if (Date.now() - made > 3_600_000) removeCgroup(join(CGROUPS, name));
  }
  return join(CGROUPS, `holdfast-lab-${randomUUID()}`);
}

/** False while it holds a process. */
function removeCgroup(path: string): boolean {
  if (!existsSync(path)) return true;
  if (readFileSync(join(path, "cgroup.events"), "utf8").includes("populated 1")) return false;
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(path, entry.name));
  }
  rmdirSync(path);
  return true;
}

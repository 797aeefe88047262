import { execa, type ResultPromise } from "execa";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { waitFor } from "../../lab/wait.js";

export const quiet = { debug() {}, info() {}, warn() {}, error() {} };

export function until<T>(what: string, ask: () => T | Promise<T>) {
  return waitFor(what, ask, { everyMs: 5 });
}

export async function failureOf(promise: Promise<unknown>): Promise<Error> {
  const outcome = await Promise.allSettled([promise]);
  if (outcome[0].status === "fulfilled") throw new Error("expected a failure");
  return outcome[0].reason;
}

type Daemon = "ovsdb-server" | "ovs-vswitchd";

/** A real ovsdb-server and ovs-vswitchd with no cloud around them. Their bridges are on the dummy datapath. */
export class LoneSwitch {
  readonly directory = mkdtempSync(path.join(tmpdir(), "holdfast-switch-"));
  readonly settings = { connections: [`unix:${this.directory}/db.sock`], timeoutSeconds: 20 };
  private readonly env = Object.fromEntries(
    ["RUN", "DB", "LOG", "SYSCONF"].map((n) => [`OVS_${n}DIR`, this.directory]),
  );
  private readonly daemons = new Map<Daemon, ResultPromise>();

  static async start() {
    const ovs = new LoneSwitch();
    await ovs.run("ovsdb-tool", "create");
    await ovs.startDatabase();
    await ovs.vsctl("--no-wait init");
    ovs.startSwitch();
    await ovs.addBridge("br-int");
    return ovs;
  }

  async startDatabase(...options: string[]) {
    const socket = `${this.directory}/db.sock`;
    rmSync(socket, { force: true });
    this.spawn("ovsdb-server", ["ovsdb-server", `--remote=punix:${socket}`, ...options]);
    await until("ovsdb-server listens", () => existsSync(socket));
  }

  startSwitch() {
    this.spawn("ovs-vswitchd", ["unshare", "--net", "ovs-vswitchd", "--enable-dummy", "--disable-system"]);
  }

  private spawn(daemon: Daemon, command: string[]) {
    const options = { env: this.env, stdio: "ignore", reject: false } as const;
    this.daemons.set(daemon, execa("setpriv", ["--pdeathsig", "KILL", ...command, "--pidfile", "--log-file"], options));
  }

  async kill(daemon: Daemon) {
    this.daemons.get(daemon)?.kill("SIGKILL");
    await this.daemons.get(daemon);
  }

  /** Makes the daemon hang for as long as `act` takes. */
  async frozen<T>(daemon: Daemon, act: () => Promise<T>) {
    const pid = this.daemons.get(daemon)!.pid!;
    process.kill(pid, "SIGSTOP");
    try {
      return await act();
    } finally {
      process.kill(pid, "SIGCONT");
    }
  }

  async stop() {
    await Promise.all([this.kill("ovs-vswitchd"), this.kill("ovsdb-server")]);
    rmSync(this.directory, { recursive: true });
  }

  async run(program: string, ...args: string[]) {
    return (await execa(program, args, { env: this.env, cwd: this.directory, timeout: 20_000 })).stdout;
  }

  vsctl(words: string) {
    return this.run("ovs-vsctl", ...words.split(" "));
  }

  ofctl(words: string) {
    return this.run("ovs-ofctl", "-O", "OpenFlow13", ...words.split(" "));
  }

  addBridge(name: string) {
    return this.vsctl(`add-br ${name} -- set Bridge ${name} datapath_type=dummy fail_mode=secure`);
  }
}

/** Gives each test of a suite a switch of its own. */
export function withSwitch(take: (ovs: LoneSwitch) => unknown) {
  let ovs: LoneSwitch;
  beforeEach(async () => take((ovs = await LoneSwitch.start())));
  afterEach(() => ovs.stop());
}

export function manyFlows(count: number, cookie: number) {
  return Array.from(
    { length: count },
    (_, n) => `add cookie=${cookie},table=5,priority=9,reg0=${n},actions=resubmit(,6)`,
  );
}

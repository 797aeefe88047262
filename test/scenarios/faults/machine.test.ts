// Full disks, a clock that steps, and clients that misbehave. One process lives through all of it.
import { once } from "node:events";
import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import net from "node:net";
import { expect } from "chai";
import { traceOn } from "../../lab/commands.js";
import * as lab from "../../lab/index.js";

const METRICS_PORT = 9697;
const DESCRIPTORS = 512;

describe("the agent, on a machine in trouble", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, network: lab.Network, groups: lab.Resource[], first: lab.Guest;
  let disks: lab.HostDisks, clock: lab.HostClock, installed: string, pid: number;

  const socket = () => `${host.runtimeDir}/status.sock`;
  const scrape = async () => (await fetch(`http://${host.address}:${METRICS_PORT}/metrics`)).text();
  /** What follows it runs in a working directory that has been deleted. */
  const homeless = (setUp = ":") => {
    const script = `${setUp}; cd "$(mktemp -d -p ${lab.scratch("homes")})"; rmdir "$PWD"; exec "$@"`;
    return ["bash", "-ec", script, "bash"];
  };

  async function expectWiring(): Promise<lab.Guest> {
    const guest = await host.guest(network, { groups });
    await lab.waitAnswers(guest, first);
    return guest;
  }

  async function expectCommands(): Promise<void> {
    await lab.waitInSync(host);
    const files = ["--config-file", host.configFile];
    const commands: [exitCode: number, says: string, ...args: string[]][] = [
      [0, "is installed", "wait-port", first.id],
      [0, first.mac, "flows", first.id],
      [0, "ALLOWED", "trace", first.id, "--to", "192.0.2.99", "--icmp"],
      [0, "would run here", "check", ...files],
      [0, "br-int", "plan", ...files],
      [1, "Refused", "sweep", ...files],
    ];
    for (const [code, says, ...args] of commands) {
      const { exitCode, stdout, stderr } = await host.attempt("", ...homeless(), ...lab.HOLDFAST, ...args);
      expect(stdout + stderr, args[0]).to.contain(says);
      expect(exitCode, stdout + stderr).to.equal(code);
    }
  }

  async function expectRepair(): Promise<void> {
    const flows = (await host.flows("br-int")).join();
    await host.ofctl("del-flows br-int", `in_port=${await first.ofport()}`);
    await host.agent.until("the flows of before", async () => (await host.flows("br-int")).join() === flows);
  }

  before(async () => {
    const config = { holdfast: { metrics_address: `0.0.0.0:${METRICS_PORT}` } };
    [host, network] = await Promise.all([cloud.host({ start: false, config }), cloud.network("vlan")]);
    groups = [await cloud.group(lab.OPEN_RULES)];
    disks = await lab.mountDisks(host);
    clock = new lab.HostClock(host);
    installed = lab.scratch("installed");
    for (const name of ["dist", "package.json"])
      cpSync(`${lab.CHECKOUT}/${name}`, `${installed}/${name}`, { recursive: true });

    for (const disk of Object.values(disks)) disk.fill();
    host.startAgent([...homeless(`ulimit -n ${DESCRIPTORS}`), "node", `${installed}/dist/cli/main.js`, "run"]);
    pid = host.agent.pid;
    await host.waitRegistered();
    first = await host.guest(network, { groups });
  });

  afterEach(() => expect([host.agent.running, host.agent.pid], host.agent.log()).to.deep.equal([true, pid]));

  it("wires ports and serves every command when all its disks are full from the start", async () => {
    expect(existsSync(socket())).to.equal(false);
    await expectWiring();
    await expectCommands();
  });

  it("gets its socket and its log file back once there is room, and after a cleaner has been", async () => {
    for (const clean of ["free", "empty"] as const) {
      // The log first, so that it has room for the news of the socket.
      for (const disk of [disks.logs, disks.tmp, disks.runtime]) disk[clean]();
      const log = `${disks.logs.path}/holdfast.log`;
      await host.agent.until("its log", () => existsSync(log) && readFileSync(log, "utf8").includes("socket is back"));
      expect(existsSync(socket())).to.equal(true);
      expect(await lab.statusOf(host)).to.include({ pid });
    }
  });

  it("does without its own files, TMPDIR and the runtime directory", async () => {
    rmSync(installed, { recursive: true });
    host.env.TMPDIR = "/nonexistent";
    await disks.tmp.setReadOnly(true);
    await lab.sh(`mount -t tmpfs -o ro empty ${host.runtimeDir}`);
    try {
      await expectWiring();
      await expectCommands();
      expect(await scrape()).to.contain("holdfast_live 1");
    } finally {
      await lab.sh(`umount ${host.runtimeDir}`);
    }
    await host.agent.until("its third return", () => host.agent.log().split("socket is back").length > 3);
  });

  it("has commands that do without standard error, and say so if their output is lost", async () => {
    const into = (redirection: string, ...args: string[]) =>
      host.attempt("sh -c", `exec "$@" ${redirection}`, "sh", ...lab.HOLDFAST, ...args);
    expect(await into("2>/dev/full", "resync")).to.include({ exitCode: 0 });
    const lost = await into(">/dev/full", "ports");
    expect([lost.exitCode, lost.stderr.slice(0, 31)]).to.deep.equal([1, "Cannot write the output: ENOSPC"]);
  });

  it("goes on repairing flows when the clock steps back an hour, or on by a day", async () => {
    await expectRepair();
    for (const step of [-lab.HOUR_MS, 24 * lab.HOUR_MS]) {
      clock.step(step);
      await expectRepair();
      await expectRepair();
      const guest = await expectWiring();
      await lab.waitSettled(host, [guest]);
      const stamp = Number(await guest.externalId("holdfast-installed-ts"));
      expect(stamp - clock.offsetMs, "the agent's clock has stepped").to.be.closeTo(Date.now(), lab.HOUR_MS / 4);
      await lab.waitInSync(host);
    }
    clock.reset();
  });

  it("wires ports and answers questions with more clients than it has descriptors", async () => {
    const trace = { ask: "trace", port: first.id, direction: "egress", peer: "192.0.2.99", protocol: "icmp" };
    const asks = [{ ask: "flows" }, { ask: "resync" }, { ask: "watch-status" }, { ask: "ports" }, trace, null];
    const kinds: [net.NetConnectOpts, string][] = [
      ...asks.map((ask): [net.NetConnectOpts, string] => [{ path: socket() }, `${JSON.stringify(ask)}\n`]),
      [{ path: socket() }, "{"],
      [{ host: host.address, port: METRICS_PORT }, "GET /me"],
      [{ host: host.address, port: METRICS_PORT }, "GET /metrics HTTP/1.1\r\nHost: lab\r\n\r\n".repeat(200)],
    ];
    const crowd: net.Socket[] = [];
    let crowding = true;
    // They never read, and never hang up.
    const arrivals = (async () => {
      while (crowding || crowd.length < 4 * DESCRIPTORS) {
        for (const [to, request] of kinds) {
          const client = net.connect(to).on("error", () => undefined);
          crowd.push(client);
          client.write(request);
          await once(client, "connect").catch(() => undefined);
        }
        await lab.sleep(crowd.length < 4 * DESCRIPTORS ? 1 : 50);
      }
    })();
    try {
      await host.waitLog(/status socket has more than \d+ connections/);
      await host.waitLog(/metrics port has more than \d+ connections/);
      const guest = await host.guest(network, { groups, plug: false });
      const [plugger] = await Promise.all([host.holdfast("wait-port", guest.id, "--timeout", "90"), guest.plug()]);
      expect(plugger).to.include({ exitCode: 0 });
      await lab.waitAnswers(guest, first);
      await expectRepair();
      crowding = false;
      await arrivals;
      expect(await scrape()).to.contain("holdfast_live 1");
      expect(await traceOn(host, first.id, "--to", "192.0.2.99")).to.include({ verdict: "allowed" });
    } finally {
      crowding = false;
      await arrivals;
      for (const client of crowd) client.destroy();
    }
    expect(host.agent.log()).not.to.contain("EMFILE");
    await lab.waitInSync(host);
  });

  it("tries again while no descriptor is left for ovs-ofctl", async () => {
    const guest = await host.guest(network, { groups, plug: false });
    await lab.run(["prlimit", `--pid=${pid}`, "--nofile=8:"]);
    await guest.plug();
    await host.waitLog(/Cannot program the switch yet: .*EMFILE/);
    await lab.run(["prlimit", `--pid=${pid}`, `--nofile=${DESCRIPTORS}:`]);
    await guest.waitStatus("ACTIVE");
    await lab.waitAnswers(guest, first);
  });
});

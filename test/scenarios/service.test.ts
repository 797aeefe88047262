import { existsSync, readFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../lab/index.js";
import { Systemd } from "../lab/systemd.js";

const PYTHON = "neutron-openvswitch-agent";
const DROP_INS = "/etc/systemd/system/holdfast.service.d";

describe("the service, from the .deb under a real systemd", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, systemd: Systemd, pairs: lab.Pair[];
  let installed: Record<"active" | "enabled", string>;

  const start = async (verb = "start") => {
    await systemd.run(`systemctl ${verb} holdfast`);
    await systemd.run("holdfast status --wait 90");
  };

  before(async () => {
    host = await cloud.host({
      start: false,

      config: { ovs: { ovsdb_connection: "unix:/run/openvswitch/db.sock" } },
    });
    systemd = await Systemd.boot(host);
    installed = { active: await systemd.show("ActiveState"), enabled: await systemd.show("UnitFileState") };
    await start();
    const [network, group] = await Promise.all([cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
    await lab.waitFor("the agent's report", async () => (await cloud.list("agents", `host=${host.name}`)).length > 0);
    const guest = () => host.guest(network, { groups: [group] });
    pairs = [await Promise.all([guest(), guest()])];
  });

  beforeEach(() => start());

  it("is installed without being started or enabled", () => {
    expect(installed).to.deep.equal({ active: "inactive", enabled: "disabled" });
  });

  it("runs with no capabilities, and an exposure of 2.5 or better", async () => {
    const status = await systemd.run(`cat /proc/${await systemd.show("MainPID")}/status`);
    expect(status)
      .to.match(/^CapEff:\t0+$/m)
      .and.match(/^CapBnd:\t0+$/m)
      .and.match(/^Seccomp:\t2$/m);
    await systemd.run(
      "systemd-analyze security --offline=true --threshold=25 /usr/lib/systemd/system/holdfast.service",
    );
  });

  it("is ready only once it is in sync, and loses no packet to systemctl restart", async () => {
    const tally = await lab.watch(pairs, async () => {
      const old = await host.cookies();
      await systemd.run("systemctl restart holdfast");
      expect(await host.cookiesGone(old)).to.equal(true);
      expect(await systemd.show("StatusText")).to.match(/in sync/i);
    });
    lab.expectUndisturbed(tally);
  });

  it("loses no packet to an upgrade of the package and holdfast restart", async () => {
    const tally = await lab.watch(pairs, async () => {
      const [old, pid] = [await host.cookies(), await systemd.show("MainPID")];
      await systemd.install();
      expect(await systemd.show("MainPID")).to.equal(pid);
      await systemd.run("holdfast restart");
      expect(await systemd.show("MainPID")).to.not.equal(pid);
      expect(await host.cookiesGone(old)).to.equal(true);
    });
    lab.expectUndisturbed(tally);
  });

  it("restarts and answers with /tmp full, and after its runtime directory has been removed", async () => {
    await systemd.run("sh -ec", "mount -t tmpfs -o size=4k,nr_inodes=2 full /tmp; head -c 4096 /dev/zero >/tmp/filler");
    try {
      const old = await host.cookies();
      await systemd.run("holdfast restart");
      expect(await host.cookiesGone(old)).to.equal(true);
      const pid = await systemd.show("MainPID");
      await systemd.run("rm -r /run/holdfast");
      expect(await systemd.run("holdfast status --wait 90")).to.contain(`pid ${pid},`);
      await systemd.run("holdfast restart");
      expect(existsSync(systemd.path("/run/holdfast/status.sock"))).to.equal(true);
    } finally {
      await systemd.run("umount --lazy /tmp");
      await start("restart");
    }
  });

  it("is ready while it holds, and holdfast restart then refuses", async () => {
    const flows = await host.allFlows();
    const tally = await lab.watch(pairs, async () => {
      cloud.server.service.signalAll("SIGSTOP");
      try {
        await systemd.run("systemctl restart holdfast");
        expect(await systemd.show("StatusText")).to.match(/holding/i);
        const pid = await systemd.show("MainPID");
        expect((await systemd.attempt("holdfast restart")).exitCode).to.equal(1);
        expect(await systemd.show("MainPID")).to.equal(pid);
        expect(await host.allFlows()).to.deep.equal(flows);
      } finally {
        cloud.server.service.signalAll("SIGCONT");
      }
      await systemd.waitProperty("StatusText", /in sync/i);
    });
    lab.expectUndisturbed(tally);
  });

  it("takes a new log level and file on reload, and gives the journal priorities", async () => {
    const [pid, file] = [await systemd.show("MainPID"), "/var/log/holdfast/agent.log"];
    const reload = async (debug?: boolean, log_file?: string) => {
      systemd.configure({ DEFAULT: { debug, log_file } });
      await systemd.run("systemctl reload holdfast");
    };
    await reload(true, file);
    try {
      await lab.waitFor("the new log file", () => existsSync(systemd.path(file)));
      // A new connection to ovsdb-server is worth a debug line.
      await host.appctl("--target=ovsdb-server ovsdb-server/reconnect");
      await lab.waitFor("a debug line in the file", () => readFileSync(systemd.path(file), "utf8").includes(" DEBUG "));
      await lab.waitFor("a debug line in the journal", () => systemd.journal(`_PID=${pid}`, "PRIORITY=7"));
      expect(readFileSync(systemd.path(file), "utf8")).to.match(/^\d{4}-/);
      expect(await systemd.journal(`_PID=${pid}`)).to.not.match(/^(<\d>|\d{4}-)/m);
    } finally {
      await reload();
    }
    await systemd.waitProperty("ActiveState", /^active$/);
    expect(await systemd.show("MainPID")).to.equal(pid);
  });

  it("feeds the watchdog, and is replaced without a loss when it is stuck", async () => {
    systemd.write(`${DROP_INS}/watchdog.conf`, "[Service]\nWatchdogSec=8s\n");
    await systemd.run("systemctl daemon-reload");
    try {
      await start("restart");
      const [pid, fed] = [await systemd.show("MainPID"), await systemd.show("WatchdogTimestampMonotonic")];
      await lab.waitFor("a sign of life", async () => (await systemd.show("WatchdogTimestampMonotonic")) !== fed);
      const tally = await lab.watch(pairs, async () => {
        const old = await host.cookies();
        await systemd.run(`kill -STOP ${pid}`);
        await lab.waitFor("the next run's flows", () => host.cookiesGone(old));
      });
      lab.expectUndisturbed(tally);
      expect(await systemd.journal()).to.contain("Watchdog timeout");
    } finally {
      await systemd.run(`rm -r ${DROP_INS}`);
      await systemd.run("systemctl daemon-reload");
      await start("restart");
    }
  });

  it("stays down after a mistake in the configuration, and says which", async () => {
    systemd.configure({ agent: { extensions: "dns_forwarder" } });
    try {
      expect((await systemd.attempt("systemctl restart holdfast")).exitCode).to.equal(1);
      // A unit that is to be restarted is "activating", never "failed".
      await systemd.waitProperty("ActiveState", /^failed$/);
      expect([await systemd.show("ExecMainStatus"), await systemd.show("NRestarts")]).to.deep.equal(["2", "0"]);
      await lab.waitFor("the message", async () =>
        /neutron\.conf:\d+: \[agent\] extensions/.test(await systemd.journal()),
      );
    } finally {
      systemd.configure({ agent: { extensions: undefined } });
    }
  });

  describe("is checked in its own world, so check and restart refuse", () => {
    async function expectRefusal(exitCode: number, message: RegExp, undo: string): Promise<void> {
      const pid = await systemd.show("MainPID");
      try {
        for (const command of ["holdfast check", "holdfast restart"]) {
          const outcome = await systemd.attempt(command);
          expect(outcome.stdout + outcome.stderr, command).to.match(message);
          expect(outcome.exitCode, command).to.equal(exitCode);
        }
      } finally {
        await systemd.run("sh -ec", undo);
      }
      expect(await systemd.show("MainPID")).to.equal(pid);
    }
    const override = (command: string) => {
      systemd.write(`${DROP_INS}/command.conf`, `[Service]\nExecStart=\nExecStart=${command}\n`);
      return systemd.run("systemctl daemon-reload");
    };
    const NO_OVERRIDE = `rm -r ${DROP_INS}; systemctl daemon-reload`;

    it("a neutron.conf that only the user neutron may read", async () => {
      const file = "/etc/neutron/neutron.conf";
      await systemd.run("sh -ec", `chown neutron ${file}; chmod 600 ${file}`);
      await expectRefusal(2, /neutron\.conf: permission denied/, `chown root ${file}; chmod 660 ${file}`);
    });

    it("sockets that belong to another user", async () => {
      const socket = "/run/openvswitch/br-int.mgmt";
      await systemd.run(`chown 990:990 ${socket}`);
      const message = /may not use \S+br-int\.mgmt: it belongs to 990:990 .* Run holdfast as user 990/;
      await expectRefusal(1, message, `chown 0:0 ${socket}`);
    });

    it("a mistake in a file that only ExecStart names", async () => {
      systemd.write("/etc/neutron/one more.ini", "[agent]\nextensions = qos,taas\n");
      await override(
        `holdfast run --config-file /etc/neutron/neutron.conf \\\n  --config-file "/etc/neutron/one more.ini"`,
      );
      await expectRefusal(2, /one more\.ini:2: \[agent\] extensions: "taas" asks/, NO_OVERRIDE);
    });

    it("a program that is gone", async () => {
      await override("/opt/gone/holdfast run");
      await expectRefusal(2, /holdfast\.service cannot run its program/, NO_OVERRIDE);
    });
  });

  it("stops for the Python agent's unit, and stops that unit in turn", async () => {
    systemd.write(
      `/etc/systemd/system/${PYTHON}.service.d/idle.conf`,
      "[Service]\nExecStart=\nExecStart=sleep infinity\n",
    );
    await systemd.run("systemctl daemon-reload");
    await systemd.run(`systemctl start ${PYTHON}`);
    expect(await systemd.show("ActiveState")).to.equal("inactive");
    await start();
    expect(await systemd.show("ActiveState", PYTHON)).to.equal("inactive");
  });

  it("is stopped by the package's removal, which leaves the guests connected", async () => {
    await systemd.run("systemctl enable holdfast");
    try {
      lab.expectUndisturbed(await lab.watch(pairs, () => systemd.run("dpkg --purge holdfast")));
      expect(await systemd.show("ActiveState")).to.equal("inactive");
      expect(await systemd.run("find /etc /usr /var/log -name *holdfast*")).to.equal("");
    } finally {
      await systemd.install();
    }
  });
});

import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect } from "chai";
import type { Status } from "../../../src/control/shapes.js";
import * as lab from "../../lab/index.js";
import { Systemd } from "../../lab/systemd.js";

const PYTHON = "neutron-openvswitch-agent";
const UNIT = `/etc/systemd/system/${PYTHON}.service`;
const DROP_IN = `${UNIT}.d/zz-holdfast.conf`;
const ML2_CONF = "/etc/neutron/plugins/ml2/ml2_conf.ini";
const LOG = `/var/log/neutron/${PYTHON}.log`;
/** Outside every folder that the sandbox opens unasked. */
const PACKET_LOG = "/var/log/audit-trail/packets.log";
const ARGUMENTS = `--config-file=/etc/neutron/neutron.conf --config-file=${ML2_CONF} --log-file=${LOG}`;
/** Only this file turns security groups on, and holdfast would not read it unasked. */
const FIREWALL = "[securitygroup]\nfirewall_driver = openvswitch\n";
const CAP_DAC_OVERRIDE = 0x2;
const CAP_NET_ADMIN = 0x1000;
const CAP_NET_ADMIN_AND_RAW = 0x3000;

/** As on Debian and Ubuntu, where a script works out the arguments. */
const INIT_SCRIPT = `#!/bin/sh
### BEGIN INIT INFO
# Provides: ${PYTHON}
# Default-Start: 2
### END INIT INFO
[ "$1" = show-args ] && verb=echo || verb=exec
$verb /usr/bin/${PYTHON} ${ARGUMENTS}
`;
/** The Python agent takes ten seconds to end on SIGTERM, which runbooks.test.ts waits for. */
const unitWith = (command: string) => `[Service]
User=neutron
Group=neutron
RuntimeDirectory=neutron lock/neutron
ExecStart=${command}
KillSignal=SIGKILL
Restart=on-failure
[Install]
WantedBy=multi-user.target
`;

// Each test leaves the host as the next one needs it, because the Python agent takes long to start.
describe("take-over and hand-back, of a unit that runs as neutron", () => {
  const cloud = lab.useCloud({ server: { DEFAULT: { service_plugins: "router,qos,trunk,log" } } });
  let host: lab.Host, node: Systemd, pairs: lab.Pair[];

  const pid = () => node.show("MainPID", PYTHON);
  const program = async () => node.run(`readlink /proc/${await pid()}/exe`);
  const capabilities = async () =>
    Number(`0x${/^CapEff:\t(.*)/m.exec(await node.run(`cat /proc/${await pid()}/status`))![1]}`);
  const status = async (): Promise<Status> => JSON.parse(await node.run("holdfast status --json"));
  const undisturbed = async (action: () => Promise<unknown>) => lab.expectUndisturbed(await lab.watch(pairs, action));

  before(async () => {
    const config = {
      DEFAULT: { state_path: "/var/lib/neutron", use_syslog: true, syslog_log_facility: "LOG_LOCAL3" },
      oslo_concurrency: { lock_path: "/run/lock/neutron" },
      agent: { root_helper: "sudo", report_interval: 2 },
      securitygroup: { firewall_driver: undefined },
    };
    host = await cloud.host({ start: false, proxy: true, config });
    node = await Systemd.boot(host);
    node.write(ML2_CONF, FIREWALL);
    node.write(`/etc/init.d/${PYTHON}`, INIT_SCRIPT);
    node.write(UNIT, unitWith(`/etc/init.d/${PYTHON} systemd-start`));
    node.write("/etc/sudoers.d/lab", "neutron ALL = (root) NOPASSWD: ALL\n");
    await node.run(
      "sh -ec",
      `echo "127.0.0.1 $(hostname)" >>/etc/hosts; chmod +x /etc/init.d/${PYTHON}
       chown neutron /etc/neutron/neutron.conf; chmod 600 /etc/neutron/neutron.conf
       systemctl daemon-reload; systemctl enable --now ${PYTHON}`,
    );
    const [network, group] = await Promise.all([cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
    await lab.waitFor("the agent's report", async () => (await cloud.list("agents", `host=${host.name}`)).length > 0);
    const guest = () => host.guest(network, { groups: [group] });
    pairs = [await Promise.all([guest(), guest()])];
  });

  it("checks with that unit's files and user, and a dry run changes nothing", async () => {
    const before = [await pid(), await host.allFlows()];
    const { runtime, settings } = JSON.parse(await node.run("holdfast check --json"));
    const uid = Number(await node.run("id -u neutron"));
    expect(runtime).to.deep.equal({ node: process.versions.node, uid, unit: `${PYTHON}.service` });
    expect(settings.firewall.driver).to.equal("openvswitch");
    expect(await node.run("holdfast take-over --dry-run"))
      .to.contain(ARGUMENTS)
      .and.contain("keep their local VLAN: 2 of 2")
      .and.contain("would go ahead");
    expect(await node.run("holdfast hand-back")).to.contain("nothing to hand back");
    expect([await pid(), await host.allFlows()]).to.deep.equal(before);
    expect(await node.run("find /etc/systemd /run -xdev -name *holdfast*")).to.equal("");
  });

  it("refuses a mistake in a file that only the unit names, and a unit that hides the agent", async () => {
    const before = await pid();
    node.write(ML2_CONF, `${FIREWALL}[agent]\nextensions = qos,taas\n`);
    const mistake = await node.attempt("holdfast take-over");
    node.write(ML2_CONF, FIREWALL);
    expect(mistake.stderr).to.match(/ml2_conf\.ini:4: \[agent\] extensions: "taas"[^]*nothing was touched/);

    node.write("/etc/systemd/system/boxed.service", "[Service]\nExecStart=/usr/bin/podman start agent\n");
    const hidden = await node.attempt("holdfast take-over --unit boxed");
    expect(hidden.stderr).to.contain("its program is /usr/bin/podman");
    expect([mistake.exitCode, hidden.exitCode, await pid()]).to.deep.equal([2, 1, before]);
  });

  it("goes back by itself if holdfast does not start, and no packet is lost", async () => {
    // This step works for the Python agent, and fails in holdfast's sandbox.
    node.write(`${UNIT}.d/step.conf`, "[Service]\nExecStartPre=touch /var/lib/neutron/started\n");
    await undisturbed(async () => {
      const cookies = await host.cookies();
      const { exitCode, stdout } = await node.attempt("holdfast take-over --json");
      expect([exitCode, JSON.parse(stdout).outcome], stdout).to.deep.equal([1, "went-back"]);
      await lab.waitFor("the Python agent's new flows", () => host.handedBack(cookies));
    });
    expect(await program()).to.contain("python");
    expect(existsSync(node.path(DROP_IN))).to.equal(false);
    await node.run("sh -ec", `rm -r ${UNIT}.d; systemctl daemon-reload`);
  });

  it("does not go back into an outage, nor hand back during one, and no packet is lost", async () => {
    await undisturbed(async () => {
      const takeOver = node.attempt("holdfast take-over --json --timeout 3");
      await lab.waitFor("the checks to pass", () => existsSync(node.path(DROP_IN)), { everyMs: 10 });
      host.proxy.cut();
      try {
        const { exitCode, stdout } = await takeOver;
        expect([exitCode, JSON.parse(stdout).outcome], stdout).to.deep.equal([1, "unfinished"]);
        expect((await node.attempt("holdfast hand-back")).stderr).to.match(/Refused.*can cut guests off/);
        expect(await program()).to.contain("node");
      } finally {
        host.proxy.mend();
      }
      await node.run("holdfast status --wait 90");
    });
  });

  it("hands back, and no packet is lost", async () => {
    const before = await pid();
    expect(await node.run("holdfast hand-back --dry-run")).to.contain(`would remove ${DROP_IN}`);
    expect(await pid()).to.equal(before);
    await undisturbed(() => node.run("holdfast hand-back"));
    expect(await program()).to.contain("python");
    expect(existsSync(node.path(`${UNIT}.d`))).to.equal(false);
    expect((await host.flows("br-int")).filter((flow) => /\btable=1\d\d\b/.test(flow))).to.deep.equal([]);
  });

  it("takes over as the same user, logs where the files say, and no packet is lost", async () => {
    await undisturbed(async () => {
      const cookies = await host.cookies();
      expect(await node.run("holdfast take-over")).to.contain("Taken over, and in sync");
      expect(await host.cookiesGone(cookies)).to.equal(true);
    });
    const running = await status();
    expect([String(running.pid), await node.run(`ps -o user= ${running.pid}`)]).to.deep.equal([await pid(), "neutron"]);
    expect(await capabilities()).to.equal(CAP_DAC_OVERRIDE);
    const greeting = `holdfast ${running.version} starts`;
    expect(readFileSync(node.path(LOG), "utf8")).to.contain(greeting);
    const syslog = [`SYSLOG_IDENTIFIER=${PYTHON}`, `SYSLOG_PID=${running.pid}`, "SYSLOG_FACILITY=19", "PRIORITY=6"];
    await lab.waitFor("a line in syslog", async () => (await node.journal(...syslog)).includes(greeting));
    await lab.waitFor("the version and the phase in the server's API", async () => {
      const [{ configurations }] = (await cloud.list("agents", `host=${host.name}`)) as [lab.Resource];
      const { holdfast_version: version, holdfast_phase: phase } = configurations as lab.Fields;
      return version === running.version && phase === "in-sync";
    });
    expect(await node.run("holdfast take-over")).to.contain("runs holdfast already");
    expect(String(running.pid)).to.equal(await pid());
  });

  it("outlasts a deployer that rewrites, enables and restarts the unit, and no packet is lost", async () => {
    await undisturbed(async () => {
      const cookies = await host.cookies();
      node.write(UNIT, unitWith(`/usr/bin/${PYTHON} ${ARGUMENTS}`));
      await node.run(
        "sh -ec",
        `systemctl daemon-reload; systemctl enable --now ${PYTHON}; systemctl restart ${PYTHON}`,
      );
      expect(await host.cookiesGone(cookies)).to.equal(true);
    });
    expect(String((await status()).pid)).to.equal(await pid());
    expect(await node.run("holdfast take-over")).to.contain("runs holdfast already");
  });

  it("says when a file has changed, and holdfast restart applies it without a loss", async () => {
    const before = await pid();
    node.write(ML2_CONF, `${FIREWALL}[ovs]\nbridge_mac_table_size = 40000\n`);
    await lab.waitFor("the notice", async () => (await node.run("holdfast status")).includes(ML2_CONF));
    expect(await node.run("holdfast restart --dry-run")).to.contain(`${PYTHON}.service would go ahead`);
    expect(await pid()).to.equal(before);
    await undisturbed(() => node.run("holdfast restart"));
    expect(await status()).to.deep.include({ changedFiles: [], pid: Number(await pid()) });
  });

  it("gives no capability to a user that owns the switch's sockets", async () => {
    await node.run("sh -ec", "chown neutron /run/openvswitch/*.mgmt /run/openvswitch/ovs-vswitchd.*.ctl");
    await undisturbed(() => node.run("holdfast take-over"));
    expect(await capabilities()).to.equal(0);
  });

  it("gives CAP_NET_ADMIN for the fdb extension, and the packet log's folder to write in", async () => {
    const fdb = "[agent]\nextensions = fdb,log\n[FDB]\nshared_physical_device_mappings = physnet1:eth0\n";
    node.write(ML2_CONF, `${FIREWALL}${fdb}[network_log]\nlocal_output_log_base = ${PACKET_LOG}\n`);
    await node.run(`install --directory --owner=neutron ${dirname(PACKET_LOG)}`);
    const lacking = await node.attempt("holdfast check");
    expect([lacking.exitCode, lacking.stdout.includes("fdb needs CAP_NET_ADMIN")]).to.deep.equal([2, true]);
    await undisturbed(() => node.run("holdfast take-over"));
    expect(await capabilities()).to.equal(CAP_NET_ADMIN);
    const { mac } = pairs[0]![0] as lab.Guest;
    await lab.waitFor("the guest's entry", async () => (await host.run("bridge fdb show dev eth0")).includes(mac));

    const [from, to] = pairs[0] as [lab.Guest, lab.Guest];
    await cloud.create("log/logs", { resource_type: "security_group", event: "DROP", target_id: to.id });
    const isLogged = () => existsSync(node.path(PACKET_LOG)) && readFileSync(node.path(PACKET_LOG)).includes(to.id);
    await lab.waitFor("a line in the packet log", async () => {
      await lab.answers(from, to, { port: lab.CLOSED_PORT, seconds: 0.2 });
      return isLogged();
    });
  });

  it("gives the powers for iptables only where the hybrid driver has left chains", async () => {
    await node.run("iptables --new-chain neutron-openvswi-local");
    await undisturbed(() => node.run("holdfast take-over"));
    expect(await capabilities()).to.equal(CAP_DAC_OVERRIDE | CAP_NET_ADMIN_AND_RAW);
  });

  it("is stopped and undone by the package's removal, which leaves the guests connected", async () => {
    await undisturbed(() => node.run("dpkg --purge holdfast"));
    expect([await pid(), existsSync(node.path(DROP_IN))]).to.deep.equal(["0", false]);
    expect(await node.show("ExecStart", PYTHON)).to.contain(`/usr/bin/${PYTHON}`);
  });
});

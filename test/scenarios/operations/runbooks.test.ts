import { copyFileSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { buildPackage } from "../../lab/packages.js";
import { Systemd } from "../../lab/systemd.js";

const PYTHON = "neutron-openvswitch-agent";
const OPTIONS = { start: false, proxy: true, config: { ovs: { ovsdb_connection: "unix:/run/openvswitch/db.sock" } } };

/** The commands under one heading of a runbook, as they are printed. */
function printed(runbook: string, heading: string): string {
  const sections = readFileSync(`${lab.CHECKOUT}/docs/runbooks/${runbook}.md`, "utf8").split(/^## /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? "";
  const script = [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, commands]) => commands).join("");
  expect(script, `the commands of "${heading}"`).to.not.be.empty;
  return script;
}

describe("the runbooks, run as they are printed", () => {
  const cloud = lab.useCloud();
  /** The operator's folder, which every host sees. */
  let folder: string;
  let first: Systemd, second: Systemd, pairs: lab.Pair[];

  const follow = (node: Systemd, runbook: string, heading: string) =>
    node.run("sh -ec", `cd ${folder}\n${printed(runbook, heading)}`);
  const programOf = async (node: Systemd) => node.run(`readlink /proc/${await node.show("MainPID", PYTHON)}/exe`);
  const pids = () => Promise.all([first, second].map((node) => node.show("MainPID")));

  /** For a .deb that brings no Node.js. apt learns of the machine's from a package with no files. */
  async function boot(): Promise<Systemd> {
    const node = await Systemd.boot(await cloud.host(OPTIONS), { install: false });
    const control = `Package: nodejs\nVersion: ${process.versions.node}\nArchitecture: all\nMaintainer: lab\nDescription: lab\n`;
    node.write("/tmp/nodejs/DEBIAN/control", control);
    await node.run("sh -ec", "cd /tmp; dpkg-deb --build nodejs; dpkg --install nodejs.deb");
    return node;
  }

  /** Whichever agent an earlier test has left, it ends with holdfast in sync. */
  async function runHoldfast(node: Systemd): Promise<void> {
    node.host.proxy.mend();
    if ((await node.attempt("sh -c", "command -v holdfast")).exitCode !== 0) await node.install();
    await node.run("systemctl start holdfast");
    await node.run("holdfast status --wait 90");
  }

  /** Ansible's commands enter each host as a login would. */
  function writeInventory(): void {
    const lines = [first, second].map(({ host, enter }) => {
      const shell = `${lab.scratch(host.name)}/login-sh`;
      writeFileSync(shell, `#!/bin/sh\nexec ${enter.join(" ")} /bin/sh "$@"\n`, { mode: 0o755 });
      return `${host.name} ansible_shell_executable=${shell} ansible_remote_tmp=${lab.scratch(`${host.name}/ansible`)}`;
    });
    const common = ["ansible_connection=local", "ansible_become=false", "ansible_python_interpreter=/usr/bin/python3"];
    writeFileSync(`${folder}/inventory`, ["[holdfast]", ...lines, "[holdfast:vars]", ...common, ""].join("\n"));
  }
  const ansible = (script: string) =>
    lab.attempt(["sh", "-ec", `cd ${folder}\n${script}`], { LC_ALL: "C.UTF-8", HOME: folder });

  before(async () => {
    folder = lab.scratch("operator");
    const [deb] = await Promise.all([buildPackage("deb"), boot().then((node) => (first = node))]);
    second = await boot();
    copyFileSync(deb, `${folder}/${basename(deb)}`);
    symlinkSync(`${lab.CHECKOUT}/etc`, `${folder}/etc`);
    const [network, group] = await Promise.all([
      cloud.network("vlan"),
      cloud.group(lab.OPEN_RULES),
      first.run(`systemctl enable --now ${PYTHON}`),
      runHoldfast(second),
    ]);
    await lab.waitFor("both agents' reports", async () => (await cloud.list("agents")).length === 2);
    const guest = ({ host }: Systemd) => host.guest(network, { groups: [group] });
    writeInventory();
    pairs = [await Promise.all([guest(second), guest(first)])];
  });

  it("migrate a host and roll it back, and no packet is lost", async () => {
    const { host } = first;
    const tally = await lab.watch(pairs, async () => {
      const [cookies, pid] = [await host.cookies(), await first.show("MainPID", PYTHON)];
      const looked = await follow(first, "migrate", "Install and look");
      expect(looked).to.contain("A take-over would go ahead.").and.contain("keep their local VLAN: 1 of 1");
      expect([await host.cookies(), await first.show("MainPID", PYTHON)]).to.deep.equal([cookies, pid]);
      expect((await first.attempt("holdfast restart")).stderr).to.contain("this host runs the Python agent");

      await follow(first, "migrate", "Take over");
      expect(await host.cookiesGone(cookies)).to.equal(true);
      const blocked = await first.attempt(`holdfast trace ${pairs[0]![1].ip} --from ${pairs[0]![0].ip} --tcp 22`);
      expect(blocked.stdout).to.match(/^DROPPED: no ingress rule/);

      await follow(first, "migrate", "Roll back");
      expect((await host.flows("br-int")).filter((flow) => /\btable=1\d\d\b/.test(flow))).to.deep.equal([]);
      expect(await programOf(first)).to.contain("python");
    });
    lab.expectUndisturbed(tally);
  });

  // The second host refuses as long as it runs holdfast.service.
  describe("the playbook that takes a fleet over", () => {
    const PLAYBOOK = "ansible-playbook -i inventory etc/rolling-take-over.yml";
    const refusing = () => `-e holdfast_hosts=${second.host.name},${first.host.name}`;

    it("lists with --check the hosts that would refuse, and changes nothing", async () => {
      const { exitCode, stdout } = await ansible(`${PLAYBOOK} ${refusing()} --check`);
      expect([
        exitCode,
        stdout.match(/\w+ would refuse: .*is in use/g)?.map((line) => line.split(" ")[0]),
      ]).to.deep.equal([2, [second.host.name]]);
      expect(stdout).to.contain("A take-over would go ahead");
      expect(await programOf(first)).to.contain("python");
    });

    it("stops if the canary fails", async () => {
      const { exitCode, stdout } = await ansible(`${PLAYBOOK} ${refusing()} -e holdfast_batch=10`);
      expect([exitCode, stdout.includes(first.host.name)]).to.deep.equal([2, false]);
      expect(await programOf(first)).to.contain("python");
    });

    it("takes every host over, and no packet is lost", async () => {
      const tally = await lab.watch(pairs, async () => {
        await second.run("systemctl disable --now holdfast");
        const { exitCode, stdout, stderr } = await ansible(printed("migrate", "A fleet"));
        expect(exitCode, stdout + stderr).to.equal(0);
      });
      lab.expectUndisturbed(tally);
      for (const node of [first, second]) expect(await programOf(node)).to.contain("node");
    });
  });

  describe("with holdfast on every host", () => {
    beforeEach(() => Promise.all([first, second].map(runHoldfast)));

    it("upgrade a fleet, and no packet is lost", async () => {
      const tally = await lab.watch(pairs, async () => {
        expect(await follow(first, "upgrade", "One host first")).to.match(/\d+ as before, 0 added, 0 removed/);
        const before = await pids();
        const { exitCode, stdout, stderr } = await ansible(printed("upgrade", "The rest"));
        expect(exitCode, stdout + stderr).to.equal(0);
        for (const pid of await pids()) expect(pid).to.not.be.oneOf(["0", ...before]);
      });
      lab.expectUndisturbed(tally);
    });

    it("stop the playbook at the first host that refuses", async () => {
      const before = await pids();
      first.host.proxy.cut();
      const { exitCode, stdout } = await ansible("ansible-playbook -i inventory etc/rolling-restart.yml");
      expect(exitCode).to.equal(2);
      expect(stdout).to.contain("Refused, and nothing was touched: the check of the broker failed");
      const dry = await ansible("ansible-playbook -i inventory etc/rolling-restart.yml --check");
      expect(dry.stdout).to.contain(`${first.host.name} would refuse`).and.contain("holdfast.service would go ahead");
      expect(await pids()).to.deep.equal(before);
    });

    it("refuse a restart into a wrong configuration, and force one through an outage", async () => {
      const [pid, localIp] = [await first.show("MainPID"), first.host.localIp];
      first.configure({ ovs: { local_ip: "203.0.113.9" } });
      const refused = await first.attempt("holdfast restart");
      first.configure({ ovs: { local_ip: localIp } });
      expect([refused.exitCode, await first.show("MainPID")]).to.deep.equal([2, pid]);
      expect(refused.stderr).to.contain("203.0.113.9 is not an address of this host");

      first.host.proxy.cut();
      const forced = await first.attempt("holdfast restart --force --json");
      expect(forced.exitCode).to.equal(1);
      expect(JSON.parse(forced.stdout)).to.nested.include({ restarted: true, "status.phase": "holding" });
      expect(await first.show("MainPID")).to.not.equal(pid);
    });

    it("see the control plane go and come back, and no packet is lost", async () => {
      const before = await pids();
      const tally = await lab.watch(pairs, async () => {
        await follow(first, "control-plane", "Before");
        first.host.proxy.cut();
        await cloud.server.kill();
        await first.waitProperty("StatusText", /^Holding/);
        expect(await follow(first, "control-plane", "During")).to.contain("Holding: ");
        await cloud.server.start();
        first.host.proxy.mend();
        await follow(first, "control-plane", "After");
      });
      lab.expectUndisturbed(tally);
      expect(await pids()).to.deep.equal(before);
    });
  });
});

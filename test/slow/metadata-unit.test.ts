// Needs Neutron 26: HOLDFAST_LAB_RELEASE=epoxy.
import { readFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../lab/index.js";
import { Systemd } from "../lab/systemd.js";
import { Nova } from "../scenarios/metadata/nova.js";
import { ask, expectUnbroken, instanceOn, metadataHost, ownAnswer } from "../scenarios/metadata/stage.js";
import { waitPythonIdle, waitServed } from "../scenarios/metadata/stage.js";

const PYTHON = "neutron-openvswitch-agent";
const PID_FILE = "/var/lib/neutron/external/pids/host_metadata_proxy.pid.haproxy";

describe("the metadata_path extension under systemd", () => {
  const cloud = lab.useCloud();
  let nova: Nova, node: Systemd, guest: lab.Guest;

  const proxy = () => readFileSync(node.path(PID_FILE), "utf8").trim();
  const waitAlone = () =>
    lab.waitFor("one haproxy", async () => (await node.attempt("pgrep -x haproxy")).stdout.trim() === proxy());
  const privileges = () => node.run("sh -c", `ps -o user= ${proxy()}; grep CapEff /proc/${proxy()}/status`);
  const restartTwice = async (unit: string) => {
    const before = proxy();
    await expectUnbroken(nova, guest, async () => {
      await node.run(`systemctl restart ${unit}`);
      await node.run("holdfast status --wait 60");
      const killed = await node.show("MainPID", unit);
      await node.run(`kill -KILL ${killed}`);
      await node.waitProperty("MainPID", new RegExp(`^(?!(0|${killed})$)`), unit);
      await node.waitProperty("ActiveState", /^active/, unit);
      await node.run("holdfast status --wait 60");
    });
    expect(proxy()).to.equal(before);
  };

  before(async () => {
    nova = await Nova.start();
    const config = {
      DEFAULT: { state_path: "/var/lib/neutron" },
      oslo_concurrency: { lock_path: "/var/lib/neutron/lock" },
      agent: { root_helper: "sudo" },
    };
    const host = await metadataHost(nova, { start: false, config });
    node = await Systemd.boot(host);
    node.write(`/etc/systemd/system/${PYTHON}.service.d/user.conf`, "[Service]\nUser=neutron\nKillSignal=SIGKILL\n");
    node.write("/etc/sudoers.d/lab", "neutron ALL = (root) NOPASSWD: ALL\n");
    await node.run(
      "sh -ec",
      `echo "127.0.0.1 $(hostname)" >>/etc/hosts; systemctl daemon-reload; systemctl start ${PYTHON}`,
    );
    await lab.waitFor("the agent's report", async () => (await cloud.list("agents", `host=${host.name}`)).length > 0);
    guest = await instanceOn(host, await cloud.network("vlan"));
    await waitPythonIdle(() => node.journal(`--unit=${PYTHON}`));
    await waitServed(guest);
  });

  it("is taken over in a unit that runs as neutron, and no request breaks", async () => {
    const pythons = proxy();
    await expectUnbroken(nova, guest, async () => {
      expect(await node.run("holdfast take-over")).to.contain("CAP_NET_ADMIN, CAP_NET_BIND_SERVICE");
    });
    await waitAlone();
    expect(proxy()).to.not.equal(pythons);
    expect(await privileges()).to.match(/^neutron\nCapEff:\t0+[04]00$/);
  });

  it("breaks no request when that unit is restarted or killed", () => restartTwice(PYTHON));

  it("is handed back", async () => {
    const ours = proxy();
    await node.run("holdfast hand-back");
    await waitPythonIdle(() => node.journal(`--unit=${PYTHON}`));
    await waitAlone();
    expect(proxy()).to.not.equal(ours);
    await waitServed(guest);
  });

  it("has check name what holdfast.service lacks, and runs there with metadata.conf", async () => {
    const { exitCode, stdout } = await node.attempt("holdfast check --unit holdfast");
    expect(stdout).to.contain("metadata_path needs CAP_NET_ADMIN").and.contain("KillMode=mixed");
    expect(exitCode).to.equal(2);
    await node.run(
      "install -D -m 644 -t /etc/systemd/system/holdfast.service.d /usr/lib/holdfast/systemd/metadata.conf",
    );
    await node.run("systemctl daemon-reload");
    expect(await node.run("holdfast check --unit holdfast")).to.not.match(/metadata/);
    await node.run("systemctl start holdfast");
    await node.run("holdfast status --wait 60");
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
    await waitAlone();
    expect(await privileges()).to.match(/^nobody\nCapEff:\t0+$/);
    await restartTwice("holdfast");
  });
});

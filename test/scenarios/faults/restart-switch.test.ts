import { existsSync, rmSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { scratch } from "../../lab/place.js";
import { BOTH_WAYS, qosPolicy } from "../../lab/qos.js";

const SCRIPTS = "/usr/share/openvswitch/scripts";

// The userspace datapath forwards nothing without its daemon, so tools/kernel counts the packets.
describe("a restart of Open vSwitch under flow-restore-wait", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, pair: lab.Pair, folder: string, atRest: string[];

  const key = () => here.vsctl("--if-exists get Open_vSwitch . other_config:flow-restore-wait");
  const rows = async () => [await key(), await here.vsctl("--columns=type,external_ids list Controller")];
  const state = async () => [
    ...(await rows()),
    ...(await here.allFlows({ cookies: false })),
    ...(await here.ofctl("dump-meters br-int")).split("\n").sort(),
  ];
  const waitRowsAtRest = () =>
    lab.waitFor("the rows of before", async () => (await rows()).join() === atRest.slice(0, 2).join());

  /** Wraps a command that runs until `finish`, so that the test can stand in for the package's scripts. */
  async function wrap(...options: string[]) {
    rmSync(`${folder}/began`, { force: true });
    rmSync(`${folder}/code`, { force: true });
    const script = `touch began; until [ -s code ]; do sleep 0.05; done; exit $(cat code)`;
    const words = ["restart-switch", "--json", ...options, "sh", "-c", `cd ${folder}; ${script}`];
    const service = here.service("restart-switch", [...lab.HOLDFAST, ...words]).start();
    await service.until("the command to begin", () => existsSync(`${folder}/began`));
    const finish = async (code = 0) => {
      writeFileSync(`${folder}/code`, String(code));
      return { exitCode: await service.exited, ...JSON.parse(service.log()) };
    };
    return { service, finish };
  }

  /** Runs `action`, which must restart the daemon, and expects each bridge to keep the flows that it was given first. */
  async function expectNoFlush(action: () => Promise<void>): Promise<void> {
    await action();
    await waitRowsAtRest();
    await lab.waitConnected([pair]);
    await here.agent.until("the flows and meters of before", async () => (await state()).join() === atRest.join());
    expect(here.vswitchd.log())
      .to.include('br-int: added service controller "tcp:')
      .and.not.include("added primary controller");
  }

  before(async () => {
    here = await cloud.host({ proxy: true, config: { agent: { extensions: "qos" } } });
    const options = {
      groups: [await cloud.group(lab.OPEN_RULES)],
      fields: { qos_policy_id: (await qosPolicy(cloud, BOTH_WAYS[0]!)).id },
    };
    const network = await cloud.network("vlan");
    const guests = await Promise.all([here.guest(network, options), here.guest(network, options)]);
    await lab.waitSettled(here, guests);
    [pair, folder, atRest] = [guests, scratch("restart-switch"), await state()];
    expect(atRest.join()).to.include("meter:");
  });

  beforeEach(() => lab.waitInSync(here));

  it("says what a dry run would do, and what became of a command that restarts nothing", async () => {
    const outcome = async (...args: string[]) => {
      const { exitCode, stdout } = await here.holdfast("restart-switch", "--json", ...args);
      return { exitCode, ...JSON.parse(stdout) };
    };
    expect(await outcome("--dry-run", "--", "touch", `${folder}/ran`)).to.include({ exitCode: 0, outcome: "would" });
    expect(existsSync(`${folder}/ran`)).to.equal(false);
    expect(await outcome("echo", "--dry-run")).to.include({ exitCode: 0, outcome: "unchanged", commandExit: 0 });
    expect(await outcome("sh", "-c", "exit 7")).to.include({ exitCode: 1, outcome: "failed", commandExit: 7 });
    expect(await rows()).to.deep.equal(atRest.slice(0, 2));
    expect(await outcome(`${folder}/absent`)).to.include({ exitCode: 2 });
    await waitRowsAtRest();
  });

  it("restores the flows and meters before the daemon resumes, without the server", () =>
    expectNoFlush(async () => {
      here.proxy.cut();
      const { finish } = await wrap();
      await here.vswitchd.stop();
      await here.ovsdb.stop();
      await here.startOvsdb();
      await here.vsctl("--no-wait set Bridge br-int protocols=OpenFlow10,OpenFlow13,OpenFlow14");
      await here.startVswitchd();
      expect(await finish()).to.include({ exitCode: 0, outcome: "done" });
      expect(await state()).to.deep.equal(atRest);
      here.proxy.mend();
    }));

  it("does so under ovs-ctl's steps, whose saved flows name meters that are gone", () =>
    expectNoFlush(async () => {
      const step = (name: string) =>
        here.sh(`. ${SCRIPTS}/ovs-lib; ovs_vsctl() { ovs-vsctl --no-wait "$@"; }; ${name}`);
      writeFileSync(`${folder}/restore`, await here.run(`${SCRIPTS}/ovs-save save-flows`, ...(await here.bridges())));
      await here.vswitchd.stop();
      await step("flow_restore_wait");
      await lab.waitFor("the agent's claim", async () => (await key()).includes("TRUE"));
      // The agent is the slower of the two, as on a full host.
      here.agent.signal("SIGSTOP");
      try {
        await here.startVswitchd();
        expect((await here.attempt(`sh ${folder}/restore`)).stderr).to.include("OFPMMFC_INVALID_METER");
        await step("flow_restore_complete");
        expect(await key()).to.include("TRUE");
      } finally {
        here.agent.signal("SIGCONT");
      }
    }));

  it("removes the key when the command is killed", async () => {
    const { service } = await wrap();
    expect(await key()).to.include("TRUE");
    await service.kill();
    await waitRowsAtRest();
  });

  it("removes the key when the command leaves the daemon stopped, and then refuses", async () => {
    const { finish } = await wrap("--timeout", "1");
    await here.vswitchd.stop();
    expect(await finish(1)).to.include({ exitCode: 1, outcome: "failed" });
    await waitRowsAtRest();
    const refused = await here.holdfast("restart-switch", "true");
    expect(refused).to.include({
      exitCode: 1,
      stderr: "Refused, and the command was not run: ovs-vswitchd does not answer.",
    });
    await here.startVswitchd();
  });

  it("removes the key when the agent is killed", async () => {
    const { finish } = await wrap();
    await here.agent.kill();
    await waitRowsAtRest();
    expect(await finish()).to.include({ exitCode: 3, outcome: "unfinished" });
    expect(await here.holdfast("restart-switch", "true")).to.include({ exitCode: 3 });
    here.startAgent();
  });

  for (const heir of ["an agent without a server", "sweep"]) {
    it(`leaves it to ${heir} when both are killed`, async () => {
      const { service } = await wrap();
      await here.vswitchd.stop();
      await lab.waitFor("the retyped rows", async () => (await rows()).join().includes("service"));
      service.signalAll("SIGSTOP");
      await here.agent.kill();
      await service.kill();
      await here.startVswitchd();
      expect(await key()).to.include("TRUE");
      here.proxy.cut();
      if (heir === "sweep") await here.holdfast("sweep", "--config-file", here.configFile);
      else here.startAgent();
      await waitRowsAtRest();
      here.proxy.mend();
      if (heir === "sweep") here.startAgent();
      await lab.waitConnected([pair]);
    });
  }
});

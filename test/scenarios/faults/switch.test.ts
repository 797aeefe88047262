import { expect } from "chai";
import * as lab from "../../lab/index.js";

describe("faults of the switch", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, pairs: (readonly [lab.Guest, lab.Guest])[], flows: string[];
  const marked = async () => (await pairs[0]![1].externalId("holdfast-installed")) === "true";
  const waitRestored = () =>
    here.agent.until("the flows of before", async () => (await here.allFlows()).join() === flows.join());

  before(async () => {
    const config = { agent: { report_interval: 0.3 } };
    const [host, there] = await Promise.all([cloud.host({ proxy: true, config }), cloud.host()]);
    here = host;
    const groups = [await cloud.group(lab.OPEN_RULES.map((rule) => ({ ...rule, remote_group_id: "self" })))];
    const networks = [await cloud.network("vlan"), await cloud.network("vxlan")];
    pairs = await Promise.all(
      networks.map((network) => Promise.all([there.guest(network, { groups }), here.guest(network, { groups })])),
    );
    await lab.waitConnected(pairs);
    await lab.waitSettled(here, pairs.flat());
  });

  beforeEach(async () => {
    await lab.waitInSync(here);
    flows = await here.allFlows();
  });

  for (const restoreWait of [false, true]) {
    it(`brings every flow back from memory, filters with forwarding, with flow-restore-wait ${restoreWait ? "set" : "unset"}`, async () => {
      here.proxy.cut();
      const blocked = pairs.map(
        ([far, near]) => new lab.Stream(far, near, { port: lab.CLOSED_PORT, everyMs: 5, seconds: 0.5 }),
      );
      await here.vswitchd.kill();
      await lab.waitFor("the mark to be withdrawn", async () => !(await marked()));
      await here.vsctl(`--no-wait set Open_vSwitch . other_config:flow-restore-wait=${restoreWait}`);
      await here.startVswitchd();
      await waitRestored();
      // The agent removes a key that holds the daemon back.
      if (!restoreWait) await here.vsctl("remove Open_vSwitch . other_config flow-restore-wait");
      await lab.waitConnected(pairs);
      await lab.waitFor("the mark", marked);
      for (const stream of blocked) expect(await stream.stop()).to.include({ arrived: 0 });
      here.proxy.mend();
    });
  }

  it("sends no heartbeat while ovs-vswitchd is dead, and says why", async () => {
    const reports = () => here.proxy.calls("report_state").length;
    const waitReports = (count: number, from = reports()) => lab.waitFor("heartbeats", () => reports() >= from + count);
    await waitReports(2);
    await here.vswitchd.kill();
    await here.waitLog(/Holding.*ovs-vswitchd does not answer/);
    expect(await lab.statusOf(here)).to.include({
      phase: "holding",
      reason: "ovs-vswitchd does not answer",
      live: true,
    });
    expect((await here.holdfast("status")).stdout)
      .to.include("has no flows")
      .and.not.include("keeps the flows");
    const before = reports();
    await lab.sleep(1500); // Five heartbeats' worth.
    expect(reports()).to.equal(before);
    await here.startVswitchd();
    await waitReports(2);
    await lab.waitConnected(pairs);
  });

  it("changes no flow when ovsdb-server restarts", async () => {
    const ages = async () =>
      Math.min(
        ...[...(await here.ofctl("dump-flows br-int")).matchAll(/duration=([\d.]+)s(?!.*hard_timeout=300, )/g)].map(
          ([, s]) => Number(s),
        ),
      );
    const [age, began] = [await ages(), Date.now()];
    const tally = await lab.watch(pairs, async () => {
      await here.ovsdb.kill();
      await here.waitLog(/Holding.*no connection to ovsdb-server/);
      await here.startOvsdb();
      await lab.waitInSync(here);
    });
    lab.expectUndisturbed(tally);
    const passed = (Date.now() - began) / 1000;
    expect(await ages(), "the age of the youngest flow").to.be.at.least(age + passed - 0.01);
    expect(await here.allFlows()).to.deep.equal(flows);
  });

  const tampering = {
    "a deleted flow": () => here.ofctl("del-flows br-int table=143,udp"),
    "an edited flow": () => here.ofctl("mod-flows br-tun table=22,actions=drop"),
    "a flow overwritten under another cookie": () => here.ofctl("add-flow br-provider priority=0,actions=drop"),
    "a changed tag": () => here.vsctl(`set Port ${pairs[0]![1].device} tag=77`),
    "a patch port without its peer": () => here.vsctl("set Interface patch-tun options:peer=nobody"),
    "a bridge without its controller": () => here.vsctl("del-controller br-provider"),
  };
  for (const [damage, inflict] of Object.entries(tampering)) {
    it(`repairs and counts ${damage}`, async () => {
      const { repairs } = await lab.statusOf(here);
      await inflict();
      await lab.waitFor("the count to rise", async () => (await lab.statusOf(here)).repairs > repairs);
      await waitRestored();
      await lab.waitConnected(pairs);
    });
  }

  it("reports a foreign flow, and sweeps it only at the next start", async () => {
    await here.ofctl("add-flow br-int cookie=0x77,table=60,actions=drop");
    await here.waitLog(/br-int has 1 flows that are not holdfast's/);
    expect((await lab.statusOf(here)).bridges.find(({ name }) => name === "br-int")).to.include({ foreignFlows: 1 });
    expect(await here.countFlows("br-int", "cookie=0x77/-1")).to.equal(1);
    await here.restartAgent();
  });

  it("claims a physical bridge that was deleted and made again", async () => {
    await here.vsctl("del-br br-provider");
    await here.waitLog(/Holding.*br-provider/);
    await here.addBridge("br-provider", "eth1");
    await lab.waitConnected(pairs);
  });
});

describe("a reboot with the broker behind a physical bridge", () => {
  const cloud = lab.useCloud();

  it("comes up, and lets nothing cross between two physical networks at any moment", async () => {
    const host = await cloud.host({ physnets: ["physnet1", "physnet2"], start: false, proxy: true });
    await host.addBridge("br-manage", "eth0");
    await host.sh(
      `ip address flush dev eth0; ip link set br-manage up; ip address add ${host.address}/24 dev br-manage`,
    );
    await host.run("ethtool -K br-manage tx off");
    const cable = /@if(\d+)/.exec(await host.run("ip -o link show eth0"))![1]!;
    const farEnd = new RegExp(`^${cable}: (\\w+)`, "m").exec(await lab.run(["ip", "-o", "link"]))![1]!;
    await lab.run(["ethtool", "-K", farEnd, "tx", "off"]);
    host.configure({ ovs: { bridge_mappings: "physnet1:br-provider,physnet2:br-provider2,manage:br-manage" } });
    host.startAgent();
    await lab.waitInSync(host);
    const networks = await Promise.all(
      (["physnet1", "physnet2"] as const).map((physnet) => cloud.network("flat", { physnet })),
    );
    const [one, two] = await Promise.all(networks.map((network) => lab.Outside.on(network)));
    const guest = await host.guest(networks[0]!, { fields: { port_security_enabled: false } });

    await Promise.all([host.agent.kill(), host.vswitchd.kill()]);
    await host.startVswitchd();
    expect(await host.countFlows("br-manage")).to.equal(0);
    const [sender, far, near] = await Promise.all([one!, two!, guest].map((machine) => lab.Capture.start(machine)));
    const timer = setInterval(() => sender!.send(lab.buildFrame({ source: one!.mac })), 2);
    lab.onTidy(() => clearInterval(timer));
    const heard = ({ frames }: lab.Capture) => frames.filter(({ source }) => source === one!.mac).length;

    const probes = host.proxy.hold(lab.replyTo("has_alive_neutron_server"));
    host.startAgent();
    await probes.waitCaught();
    expect((await host.flows("br-manage")).join()).to.match(/^cookie=\w+, priority=0 actions=NORMAL$/);
    expect(await host.flows("br-int")).to.be.empty;
    probes.release();
    await lab.waitFor("the guest to hear its own network", () => heard(near!) > 50);
    expect(heard(far!)).to.equal(0);

    // br-int keeps its flows this time, so a plain NORMAL would put a guest's frames on the wire with their local VLAN.
    for (const deleted of ["del-flows br-manage", "--strict del-flows br-manage priority=0"]) {
      await lab.waitInSync(host);
      await host.agent.kill();
      await host.ofctl(deleted);
      const probes = host.proxy.hold(lab.replyTo("has_alive_neutron_server"));
      host.startAgent();
      await probes.waitCaught();
      const opened = await host.flows(
        "br-manage",
        `cookie=${/^cookie=(\w+).*LOCAL/m.exec((await host.flows("br-manage")).join("\n"))![1]}/-1`,
      );
      expect(opened.map((flow) => flow.replace(/^cookie=\w+, /, ""))).to.have.members(
        ["LOCAL", await host.ofport("eth0")].map((port) => `priority=0,in_port=${port} actions=NORMAL`),
      );
      expect(await host.trace("br-manage", `in_port=phy-br-manage,dl_vlan=${await guest.tag()}`)).to.match(
        /actions: drop$/m,
      );
      probes.release();
    }
    await lab.waitInSync(host);
    expect((await host.flows("br-manage")).join()).not.to.include("LOCAL");
  });
});

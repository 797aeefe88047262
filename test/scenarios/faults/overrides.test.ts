// Whether packets meet holdfast's flows, and whether it says so.
import { writeFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../../lab/index.js";

const METRICS_PORT = 9697;
const CLOSED = { port: lab.CLOSED_PORT };

describe("a host on which holdfast's flows can be overridden", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, vlan: lab.Network, vxlan: lab.Network, groups: lab.Resource[];
  let a: lab.Guest, b: lab.Guest, outside: lab.Outside;

  const hidden = async (bridge: string) =>
    (await here.appctl(`bridge/dump-flows ${bridge}`)).split("\n").filter((flow) => /priority=\d{6,}/.test(flow));
  const get = (path: string) => fetch(`http://${here.address}:${METRICS_PORT}${path}`);
  const isMarked = async (guest: lab.Guest) => (await guest.externalId("holdfast-installed")) === "true";
  const waitOutOfSync = () =>
    here.agent.until("it to be out of sync", async () => {
      const status = await lab.statusOf(here);
      return status.phase === "out-of-sync" && status;
    });

  before(async () => {
    const config = { ovs: { of_inactivity_probe: 0 }, holdfast: { metrics_address: `0.0.0.0:${METRICS_PORT}` } };
    here = await cloud.host({ config, start: false });
    await here.addBridge("br-int");
    here.startAgent();
    await here.waitRegistered();
    [vlan, vxlan, ...groups] = await Promise.all([
      cloud.network("vlan"),
      cloud.network("vxlan"),
      cloud.group(lab.OPEN_RULES),
    ]);
    [a, b, outside] = await Promise.all([
      here.guest(vlan, { groups }),
      here.guest(vlan, { groups }),
      lab.Outside.on(vlan),
    ]);
  });

  beforeEach(() => lab.waitInSync(here));

  it("claims plain bridges with of_inactivity_probe = 0, and they never fail open", async () => {
    for (const bridge of ["br-int", "br-provider", "br-tun"]) expect(await hidden(bridge), bridge).to.be.empty;
    expect((await lab.statusOf(here)).repairs).to.equal(0);
    await lab.waitAnswers(outside, b);
    expect(await lab.answers(a, b, CLOSED)).to.equal(false);
  });

  it("removes the hidden fail-open flow that the first release left, and loses no allowed packet", async () => {
    // Conntrack never sees a question that the hidden flow carries, so its echo needs a rule of its own.
    const echoes = { protocol: "udp", port_range_min: 32768, port_range_max: 60999 };
    const rule = await cloud.rule(groups[0]!, echoes);
    await here.agent.until("the rule", async () => (await here.flows("br-int")).join().includes("tp_dst=0x8000/"));
    await here.agent.stop();
    for (const bridge of ["br-int", "br-provider"]) {
      const saved = `${here.runDir}/${bridge}.flows`;
      writeFileSync(saved, (await here.flows(bridge)).join("\n"));
      await here.vsctl(`del-controller ${bridge} -- del-fail-mode ${bridge}`);
      await here.vsctl(
        `-- --id=@c create Controller target="tcp:127.0.0.1:6633" inactivity_probe=0 connection_mode=out-of-band -- set Bridge ${bridge} fail_mode=secure controller=@c`,
      );
      await here.ofctl(`add-flows ${bridge} ${saved}`);
      expect(await hidden(bridge), bridge).to.have.length(1);
    }
    await lab.waitAnswers(a, b, CLOSED);

    const start = async () => {
      here.startAgent();
      await lab.waitInSync(here);
    };
    lab.expectUndisturbed(await lab.watch([[a, b]], start, { filtered: false, everyMs: 3 }));
    await cloud.delete("security-group-rules", rule);

    expect(here.agent.log()).to.include("hidden fail-open flow");
    for (const bridge of ["br-int", "br-provider"]) {
      expect(await hidden(bridge), bridge).to.be.empty;
      expect(await here.vsctl(`get-fail-mode ${bridge}`)).to.equal("secure");
    }
    expect(await lab.answers(a, b, CLOSED)).to.equal(false);
    await lab.waitAnswers(outside, b);
  });

  it("lets in-band control add no hidden flow", async () => {
    await here.agent.stop();
    await here.run("ip link set br-int up");
    await here.vsctl("remove Bridge br-int other_config disable-in-band -- set-manager tcp:192.0.2.1:1");
    await lab.waitFor("in-band flows", async () => (await hidden("br-int")).length > 0);
    here.startAgent();
    await lab.waitInSync(here);
    await lab.waitFor("them to go", async () => (await hidden("br-int")).length === 0);
    await here.vsctl("del-manager");
  });

  it("names a foreign flow that takes every packet, and calls no port ready until it is gone", async () => {
    await here.ofctl("add-flow br-int cookie=0x77,priority=65535,actions=NORMAL");
    const { reason, problems } = await waitOutOfSync();
    expect(reason).to.include("br-int").and.include("cookie=0x77").and.include("priority=65535");
    expect(problems).to.deep.equal([{ kind: "overridden", reason }]);
    expect((await get("/readyz")).status).to.equal(503);
    expect(await (await get("/metrics")).text()).to.include('holdfast_problem{kind="overridden"} 1');
    await lab.waitFor("the mark to be withdrawn", async () => !(await isMarked(a)));
    const newcomer = await here.guest(vlan, { groups, wait: false });
    const ofport = await newcomer.ofport();
    await lab.waitFor("its flows", async () => (await here.countFlows("br-int", `in_port=${ofport}`)) > 0);
    expect((await here.holdfast("wait-port", newcomer.id, "--timeout", "1")).exitCode).to.equal(1);

    await here.ofctl("del-flows br-int cookie=0x77/-1");
    await newcomer.waitStatus("ACTIVE");
    await lab.waitFor("the mark", () => isMarked(a));
  });

  for (const [bridge, flow] of [
    ["br-int", "priority=65535,udp,tp_dst=7001 actions=NORMAL"],
    ["br-int", "table=143, priority=1 actions=set_field:0x1->reg1"],
    ["br-tun", "table=22, priority=9 actions=drop"],
    ["br-provider", "priority=9,tcp actions=drop"],
  ] as const) {
    it(`names ${flow} on ${bridge}, which takes some packets`, async () => {
      await here.ofctl(`add-flow ${bridge}`, `cookie=0x77,${flow}`);
      expect((await waitOutOfSync()).reason)
        .to.include(bridge)
        .and.include(flow);
      expect(await isMarked(a)).to.equal(true);
      await here.ofctl(`del-flows ${bridge} cookie=0x77/-1`);
    });
  }

  it("stays in sync with foreign flows that no packet meets", async () => {
    for (const place of ["table=0,priority=100", "table=60", "table=200"])
      await here.ofctl(`add-flow br-int cookie=0x77,${place},actions=drop`);
    await lab.waitFor("the audit", async () => (await lab.statusOf(here)).bridges[0]!.foreignFlows === 3);
    await lab.waitInSync(here);
    await here.ofctl("del-flows br-int cookie=0x77/-1");
  });

  it("sets aside the one tunnel port whose name is taken, and goes on with all else", async () => {
    const there = await cloud.host();
    const name = `vxlan-c63364${there.number.toString(16).padStart(2, "0")}`;
    await here.vsctl(`add-port br-underlay ${name} -- set Interface ${name} type=dummy`);
    const [near, far] = await Promise.all([here.guest(vxlan, { groups }), there.guest(vxlan, { groups })]);
    const why = `the name ${name} is taken on br-underlay`;
    expect((await waitOutOfSync()).setAside).to.deep.equal([{ owner: `interface/${name}`, reason: why }]);
    await here.waitLog(new RegExp(why));

    const rule = await cloud.rule(groups[0]!, { protocol: "udp" });
    const newcomer = await here.guest(vlan, { groups });
    await lab.waitAnswers(a, newcomer, CLOSED);
    await cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(a, newcomer, CLOSED);

    await here.vsctl(`del-port ${name}`);
    await lab.waitInSync(here);
    await lab.waitAnswers(near, far);
  });
});

import { expect } from "chai";
import * as lab from "../lab/index.js";

// Every "0 lost" elsewhere rests on these instruments, so each is seen to detect its fault, with no holdfast involved.
describe("the lab's instruments", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, there: lab.Host, vlan: lab.Network, group: lab.Resource;
  let near: lab.Guest, far: lab.Guest;

  before(async () => {
    [here, there] = await Promise.all([cloud.host({ agent: "python", proxy: true }), cloud.host({ agent: "python" })]);
    group = await cloud.group([...lab.OPEN_RULES, { ethertype: "IPv6", protocol: "udp" }]);
    vlan = await cloud.network("vlan", { ipv6: true });
    [near, far] = await Promise.all([here.guest(vlan, { groups: [group] }), there.guest(vlan, { groups: [group] })]);
  });

  it("count nothing amiss between two Python hosts", async () => {
    const vxlan = await cloud.network("vxlan");
    const tunnelled = await Promise.all([
      there.guest(vxlan, { groups: [group] }),
      here.guest(vxlan, { groups: [group] }),
    ]);
    lab.expectUndisturbed(await lab.watch([[far, near], tunnelled], () => lab.sleep(300)));
    await lab.waitAnswers(far, near.ip6);
  });

  it("count lost datagrams, leaks and broken connections", async () => {
    const closed = `udp,vlan_tci=0x1000/0x1000,nw_dst=${near.ip},tp_dst=${lab.CLOSED_PORT}`;
    const tally = await lab.watch([[far, near]], async () => {
      await here.ofctl(
        "add-flow br-int",
        `cookie=7,priority=999,${closed},actions=pop_vlan,output:${await near.ofport()}`,
      );
      await here.ofctl("add-flow br-int", `cookie=7,priority=998,udp,nw_dst=${near.ip},actions=drop`);
      // The guest's own firewall resets the connection.
      await near.run("iptables-legacy -A INPUT -p tcp -j REJECT --reject-with tcp-reset");
      await lab.sleep(500);
      await here.ofctl("del-flows br-int cookie=7/-1");
    });
    expect(tally.lost).to.be.within(1, tally.sent - 1);
    expect(tally.leaked).to.be.above(0);
    expect(tally.broken).to.equal(1);
  });

  it("reach a machine outside, and see tagged frames on the wire", async () => {
    const outside = await lab.Outside.on(vlan);
    await lab.waitAnswers(near, outside);
    const wire = await lab.Capture.start(here, "eth1");
    await lab.inject(outside, lab.buildFrame({ source: "02:00:00:00:00:77" }));
    const frame = await lab.waitFor("the frame", () =>
      wire.frames.find(({ source }) => source === "02:00:00:00:00:77"),
    );
    expect(frame.vlans).to.deep.equal([vlan.segment]);
  });

  it("hold a push back from an agent, and release it", async () => {
    const trap = here.proxy.hold(lab.pushOf("SecurityGroupRule"));
    const port = lab.CLOSED_PORT;
    await cloud.rule(group, { protocol: "udp", port_range_min: port, port_range_max: port });
    await trap.waitCaught();
    await lab.waitAnswers(near, far, { port });
    expect(await lab.answers(far, near, { port })).to.equal(false);
    trap.release();
    await lab.waitAnswers(far, near, { port });
    expect(here.proxy.calls("update_device_list")).not.to.be.empty;
    expect(here.proxy.received.filter(lab.replyTo("update_device_list", { host: here.name }))).not.to.be.empty;
  });
});

import { expect } from "chai";
import { rmSync } from "node:fs";
import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { SwitchError } from "../../../src/ovs/openflow/errors.js";
import { Vswitchd } from "../../../src/ovs/openflow/vswitchd.js";
import { failureOf, quiet, until, withSwitch, type LoneSwitch } from "./lone-switch.js";

describe("Vswitchd, against ovs-vswitchd", () => {
  let ovs: LoneSwitch;
  let vswitchd: Vswitchd;
  const bundle = (line: string) => new Ofctl(ovs.directory, quiet).bundle("br-int", [line]);
  withSwitch((started) => {
    ovs = started;
    vswitchd = new Vswitchd(ovs.directory);
  });

  it("runs commands, and passes a refusal on", async () => {
    await bundle("add priority=77,actions=drop");
    expect(await vswitchd.call("ofproto/trace", "br-int", "in_port=LOCAL")).to.contain("priority 77");
    const error = await failureOf(vswitchd.call("fdb/show", "br-absent"));
    expect(error).to.be.instanceOf(SwitchError);
    expect((error as SwitchError).message).to.match(/^ovs-vswitchd: no such bridge( br-absent)?$/);
  });

  it("finds the live daemon without a pidfile, beside the socket of a dead one", async () => {
    await ovs.kill("ovs-vswitchd");
    expect(await failureOf(vswitchd.revalidated())).to.be.instanceOf(SwitchError);
    ovs.startSwitch();
    await ovs.addBridge("br-tun");
    rmSync(`${ovs.directory}/ovs-vswitchd.pid`);
    expect(await vswitchd.call("ofproto/list")).to.contain("br-tun");
  });

  it("gives up on a daemon that hangs", async () => {
    const hasty = new Vswitchd(ovs.directory, "br-int", 200);
    expect((await ovs.frozen("ovs-vswitchd", () => failureOf(hasty.revalidated()))).message).to.contain("no answer");
  });

  /** Swaps a flow that the datapath has cached 2,000 times over, and expects no stale copy after `revalidated`. */
  async function expectFreshCache(swaps: number) {
    await ovs.vsctl(
      "add-port br-int a -- set Interface a type=dummy -- set Open_vSwitch . other_config:max-idle=60000",
    );
    const flow = (n: number) => `add udp,actions=move:udp_src->reg0[0..15],ct(zone=${n},commit)`;
    await bundle(flow(100));
    const received = async () =>
      Number(
        /RX packets:(\d+)/.exec((await vswitchd.call("dpctl/show", "-s", "dummy@ovs-dummy")).split(": a ")[1]!)![1],
      );
    const cached = async () => (await vswitchd.call("dpctl/dump-flows", "dummy@ovs-dummy")).match(/zone=\d+/g) ?? [];
    const packet = (n: number) => `eth_type(0x800),ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17),udp(src=${n},dst=2)`;
    for (let first = 1; first <= 2000; first += 50) {
      await vswitchd.call("netdev-dummy/receive", "a", ...Array.from({ length: 50 }, (_, n) => packet(first + n)));
      await until("the switch has taken them", async () => (await received()) === first + 49);
    }
    await until("many flows are cached", async () => (await cached()).length > 100);
    for (let n = 1; n <= swaps; n++) {
      await bundle(flow(n));
      await vswitchd.revalidated();
      expect((await cached()).filter((zone) => zone !== `zone=${n}`).length, "stale flows").to.equal(0);
    }
  }

  it("leaves no stale flow in the datapath's cache", () => expectFreshCache(5));

  it("does so without a bridge to prompt through", async () => {
    vswitchd = new Vswitchd(ovs.directory, "br-absent");
    await expectFreshCache(1);
  });

  it("does so on a switch with two datapaths", async () => {
    await ovs.vsctl("add-br br-other -- set Bridge br-other datapath_type=netdev");
    expect((await failureOf(vswitchd.call("revalidator/wait"))).message).to.contain("multiple udpifs");
    await expectFreshCache(1);
  });

  it("shares rounds between callers, and prompts them without changing a flow", async () => {
    await bundle("add priority=0,actions=drop");
    const requests = async () => Number(await vswitchd.call("coverage/read-counter", "unixctl_received"));
    const before = await requests();
    await Promise.all(Array.from({ length: 100 }, () => vswitchd.revalidated()));
    expect((await requests()) - before).to.be.below(10);
    expect(await ovs.ofctl("dump-aggregate br-int")).to.contain("flow_count=1");
  });
});

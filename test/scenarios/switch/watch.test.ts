import { expect } from "chai";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { SwitchError } from "../../../src/ovs/openflow/errors.js";
import { FlowWatch } from "../../../src/ovs/openflow/watch.js";
import { failureOf, manyFlows, quiet, until, withSwitch, type LoneSwitch } from "./lone-switch.js";

describe("FlowWatch, against ovs-vswitchd", () => {
  let ovs: LoneSwitch;
  let watch: FlowWatch;
  let events: string[];

  async function startWatch(timeoutMs?: number) {
    events = [];
    watch = new FlowWatch(ovs.directory, "br-int", quiet, timeoutMs);
    watch.on("flow", ({ event, cookie, table }) => events.push(`${event} cookie ${cookie} table ${table}`));
    watch.start();
    await once(watch, "up");
  }
  async function eventsOf(change: Promise<unknown>) {
    await change;
    await watch.barrier();
    return events.splice(0);
  }
  const bundle = (...lines: string[]) => new Ofctl(ovs.directory, quiet).bundle("br-int", lines);
  async function receive(packet: string) {
    const received = async () => /rx pkts=(\d+)/.exec(await ovs.ofctl("dump-ports br-int a"))![1];
    await ovs.vsctl("--may-exist add-port br-int a -- set Interface a type=dummy");
    const before = await received();
    await ovs.run("ovs-appctl", "netdev-dummy/receive", "a", packet);
    await until("the packet is in", async () => (await received()) !== before);
  }

  afterEach(() => watch.stop());
  withSwitch(async (started) => {
    ovs = started;
    await startWatch();
  });

  it("reports each kind of write as its table says", async () => {
    for (const [line, ...expected] of [
      ["add cookie=1,table=3,actions=drop", "added cookie 1 table 3"],
      ["add cookie=1,table=3,actions=drop", "added cookie 1 table 3"],
      ["add cookie=1,table=3,actions=normal", "added cookie 1 table 3"],
      ["add cookie=2,table=3,actions=normal", "added cookie 2 table 3"],
      ["modify table=3,actions=drop", "modified cookie 2 table 3"],
      ["modify table=3,actions=drop"],
      ["delete cookie=1/-1"],
      ["delete_strict table=3", "deleted cookie 2 table 3"],
    ]) {
      expect(await eventsOf(bundle(line!)), line).to.deep.equal(expected);
    }
    expect(await eventsOf(failureOf(bundle("add actions=drop", "add actions=group:9")))).to.deep.equal([]);
    const both = await eventsOf(bundle("add cookie=1,actions=drop", "delete cookie=1/-1"));
    expect(both).to.deep.equal(["added cookie 1 table 0", "deleted cookie 1 table 0"]);
  });

  it("reports implicit flushes", async () => {
    for (const [change, ...more] of [
      [`set-controller br-int unix:${ovs.directory}/nobody`],
      ["del-controller br-int"],
      ["set-fail-mode br-int standalone", "added cookie 0 table 0"],
    ]) {
      await eventsOf(bundle("add cookie=1,table=3,actions=drop"));
      expect(await eventsOf(ovs.vsctl(change!)), change).to.deep.equal(["deleted cookie 1 table 3", ...more]);
    }
  });

  it("reports a learned flow when it is new or changed, and not when it is refreshed", async () => {
    await eventsOf(bundle("add cookie=1,actions=learn(table=20,cookie=2,eth_dst=eth_src,load:eth_type->reg0[0..15])"));
    const frame = (type: string) => `ffffffffffff020000000001${type}`;
    expect(await eventsOf(receive(frame("88b5")))).to.deep.equal(["added cookie 2 table 20"]);
    expect(await eventsOf(receive(frame("88b5")))).to.deep.equal([]);
    // Revalidating the two cached flows makes each of them learn again.
    expect(new Set(await eventsOf(receive(frame("88b6"))))).to.have.all.keys("modified cookie 2 table 20");
  });

  it("misses nothing when the switch pauses the monitor", async () => {
    // While these run, this process reads nothing.
    const add = (lines: string[]) =>
      execFileSync("ovs-ofctl", ["--bundle", "add-flows", `${ovs.directory}/br-int.mgmt`, "-"], {
        input: lines.join("\n"),
      });
    add(manyFlows(20_000, 1));
    add(["add cookie=2,actions=drop"]);
    await watch.barrier();
    expect(events).to.have.length(20_001);
    expect(events.at(-1)).to.equal("added cookie 2 table 0");
    expect(await ovs.run("ovs-appctl", "coverage/read-counter", "ofmonitor_pause")).not.to.equal("0");
    expect([await watch.count(), await watch.count(1n), await watch.count(0n)]).to.deep.equal([20_001, 20_000, 0]);
  });

  it("flushes one conntrack zone", async () => {
    await bundle("add ip,actions=ct(commit,zone=1),ct(commit,zone=2)");
    await receive("eth_type(0x800),ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17),udp(src=1,dst=2)");
    const zones = async () => (await ovs.run("ovs-appctl", "dpctl/dump-conntrack")).match(/zone=\d+/g);
    await until("both zones have the connection", async () => (await zones())?.length === 2);
    await watch.flushZone(1);
    expect(await zones()).to.deep.equal(["zone=2"]);
  });

  it("goes down and up with the switch, the bridge and its protocols", async () => {
    for (const [breakIt, mendIt] of [
      [() => ovs.kill("ovs-vswitchd"), () => ovs.startSwitch()],
      [() => ovs.vsctl("del-br br-int"), () => ovs.addBridge("br-int")],
      [() => ovs.vsctl("set Bridge br-int protocols=OpenFlow10"), () => ovs.vsctl("clear Bridge br-int protocols")],
    ]) {
      await Promise.all([once(watch, "down"), breakIt!()]);
      expect(watch.connected).to.equal(false);
      expect(await failureOf(watch.barrier())).to.be.instanceOf(SwitchError);
      await Promise.all([once(watch, "up"), mendIt!()]);
      events = [];
      expect(await eventsOf(bundle("add cookie=1,actions=drop"))).to.deep.equal(["added cookie 1 table 0"]);
    }
  });

  it("notices a switch that hangs", async () => {
    watch.stop();
    await startWatch(1500);
    const [[reason]] = await ovs.frozen("ovs-vswitchd", () =>
      Promise.all([once(watch, "down"), failureOf(watch.count())]),
    );
    expect(reason).to.contain("has not answered");
    await until("it is up again", () => watch.connected);
  });
});

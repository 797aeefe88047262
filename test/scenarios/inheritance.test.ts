// What a start finds in the switch, and what it does while the server has not said enough to replace it.
import { writeFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../lab/index.js";

describe("inherited state", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, there: lab.Host, group: lab.Resource;
  let networks: lab.Network[], pairs: (readonly [lab.Guest, lab.Guest])[];
  const portPulls = lab.replyTo("bulk_pull", { resource_type: "Port" });

  async function pairOn(network: lab.Network) {
    return Promise.all([there.guest(network, { groups: [group] }), here.guest(network, { groups: [group] })]);
  }

  before(async () => {
    [here, there, group] = await Promise.all([cloud.host({ proxy: true }), cloud.host(), cloud.group(lab.OPEN_RULES)]);
    networks = [await cloud.network("vlan"), await cloud.network("vlan"), await cloud.network("vxlan")];
    pairs = await Promise.all(networks.map(pairOn));
    await lab.waitSettled(here, pairs.flat());
  });

  it("stays for as long as the lookup of its ports fails or goes unanswered, and so do their tags", async () => {
    const newcomers = await Promise.all(
      [1, 2, 3].map(async () => (await here.ports(await cloud.network("vlan"), 1))[0]!),
    );
    const tags = () => Promise.all(pairs.map(([, near]) => near.tag()));
    const [flows, cookies, before] = [await here.allFlows(), await here.cookies(), await tags()];
    const tally = await lab.watch(pairs, async () => {
      // The newcomers' own lookups are answered.
      const ours: lab.Choice = (message) =>
        portPulls(message) && JSON.stringify(message.args).includes(pairs[0]![1].id);
      await here.agent.stop();
      const failing = here.proxy.fail(ours);
      here.startAgent();
      await failing.waitCaught(2);
      await here.plugIdle(newcomers);
      await failing.waitCaught(failing.caught.length + 1);
      expect(await here.allFlows()).to.deep.equal(flows);

      const held = here.proxy.hold(ours);
      failing.release();
      await held.waitCaught();
      expect(await here.allFlows()).to.deep.equal(flows);
      held.release();
      await here.agent.until("the old cookies to go", () => here.cookiesGone(cookies));
      await cloud.waitStatus(newcomers, "ACTIVE");
    });

    lab.expectUndisturbed(tally);
    expect(await tags()).to.deep.equal(before);
    const given = await Promise.all(
      newcomers.map(async (port) => Number(await here.vsctl(`get Port ${lab.deviceOf(port)} tag`))),
    );
    expect(new Set([...before, ...given, 4095]).size).to.equal(7);
  });

  it("gives way in one step, also when it is 200,000 flows and the server is slow", async () => {
    const file = `${here.runDir}/ballast`;
    writeFileSync(
      file,
      Array.from({ length: 200_000 }, (_, i) => `cookie=0x5,table=200,reg0=${i},actions=drop\n`).join(""),
    );
    await here.agent.kill();
    await here.ofctl("--bundle add-flows br-int", file);
    const cookies = await here.cookies().then((all) => all.filter((cookie) => !cookie.endsWith(" 0x5")));
    const [far, near] = pairs[0]!;
    // This datapath forwards in the thread that commits, so packets wait during a bundle of this size.
    const streams = [
      new lab.Stream(far, near, { everyMs: 200, seconds: 60 }),
      new lab.Stream(near, far, { everyMs: 200, seconds: 60 }),
    ];

    const held = here.proxy.hold(lab.replyTo("bulk_pull", { resource_type: "SecurityGroup" }));
    here.startAgent();
    await held.waitCaught();
    await lab.waitFor("some traffic", () => streams[0]!.counts.arrived > 10);
    expect(await here.countFlows("br-int", "table=200")).to.equal(200_000);
    held.release();
    await here.waitLog(/br-int: \d+ flows under cookie \w+, in place of 200\d\d\d stale/);
    await here.waitLog(/In sync/);

    expect(await here.cookiesGone([...cookies, "br-int 0x5"])).to.equal(true);
    for (const stream of streams) expect(await stream.stop()).to.include({ lost: 0 });
  });

  it("may be damaged: what carries traffic is kept, and the rest is named", async () => {
    const [[, first], , [, tunnelled]] = pairs as [[unknown, lab.Guest], unknown, [unknown, lab.Guest]];
    await here.agent.kill();
    const flows = await here.allFlows({ cookies: false });
    const [rival] = await here.ports(networks[1]!, 1, { groups: [group] });
    const tally = await lab.watch(pairs, async () => {
      await here.vsctl("", ...lab.plugClause(rival!, { tag: await first.tag(), columns: ["type=dummy"] }));
      await here.vsctl(
        `clear Port ${tunnelled.device} other_config -- set Port ${first.device} other_config:segmentation_id=junk`,
      );
      await here.vsctl(
        `remove Interface ${first.device} external_ids holdfast-reported -- set Bridge br-int external_ids:holdfast-ports=junk`,
      );
      await here.ofctl(
        "add-flow br-tun",
        "table=22,priority=1,dl_vlan=3000,actions=pop_vlan,set_field:7->tun_id,output:777",
      );
      await here.ofctl("add-flow br-tun", "table=22,priority=1,dl_vlan=3001,actions=goto_table:30");
      await here.restartAgent();
      await here.waitLog(/In sync/);
    });

    lab.expectUndisturbed(tally);
    expect(here.agent.log())
      .to.match(/cannot keep local VLAN \d+/)
      .and.to.match(/1 tunnel entries on br-tun lead to no tunnel port/);
    expect(Number(await here.vsctl(`get Port ${lab.deviceOf(rival!)} tag`))).to.equal(await pairs[1]![1].tag());
    expect(await here.vsctl(`get Port ${tunnelled.device} other_config:net_uuid`)).to.include(networks[2]!.id);
    await here.vsctl(`del-port ${lab.deviceOf(rival!)}`);
    await lab.waitFor(
      "the flows of before",
      async () => (await here.allFlows({ cookies: false })).join() === flows.join(),
    );
  });

  it("does not follow a port whose local VLAN has gone to another network", async () => {
    const network = await cloud.network("vlan");
    const [far, near] = await pairOn(network);
    const old = await near.tag();
    await lab.waitAnswers(far, near);
    expect(await here.appctl(`dpctl/dump-conntrack zone=${old}`)).to.include(near.ip);
    await near.unplug();
    await near.waitStatus("DOWN");

    // A new run counts from 1 again, so the number that was freed is the next one.
    await here.restartAgent();
    const heir = await here.guest(await cloud.network("vlan"), { groups: [group] });
    expect(await heir.tag()).to.equal(old);
    expect(await here.appctl(`dpctl/dump-conntrack zone=${old}`)).not.to.include(near.ip);

    await near.plug();
    await lab.waitConnected([[far, near]]);
    await near.waitStatus("ACTIVE");
    const tag = await near.tag();
    expect(tag).not.to.equal(old);
    expect(await here.vsctl(`get Port ${near.device} other_config:tag`)).to.equal(`"${tag}"`);
    expect(await here.flows("br-int", `in_port=${await near.ofport()}`)).to.match(
      new RegExp(`set_field:0x${tag.toString(16)}->reg6`),
    );
    expect(await here.appctl(`dpctl/dump-conntrack zone=${tag}`)).to.include(near.ip);
  });
});

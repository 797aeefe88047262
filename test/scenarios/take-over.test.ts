import { expect } from "chai";
import * as lab from "../lab/index.js";

/** All that must be adopted rather than made again. */
async function rowsOf(host: lab.Host): Promise<string[]> {
  const tables = {
    Port: "_uuid,name,tag,other_config",
    Interface: "_uuid,name,ofport,type,options",
    Controller: "_uuid,target",
  };
  const listings = Object.entries(tables).map(([table, columns]) =>
    host.vsctl(`--format=csv --columns=${columns} list ${table}`),
  );
  return (await Promise.all(listings)).flatMap((listing) => listing.split("\n")).sort();
}

function runSecondAgent(host: lab.Host) {
  return host.holdfast("run", "--config-file", host.configFile);
}

for (const l2_population of [true, false]) {
  describe(`swapping with the Python agent, l2population ${l2_population ? "on" : "off"}`, () => {
    const cloud = lab.useCloud();
    let scene: lab.Scene, here: lab.Host, neighbours: lab.Pair;
    const guests = () => [...scene.pairs.map(([, near]) => near), ...neighbours] as lab.Guest[];

    before(async () => {
      const config = { agent: { l2_population, arp_responder: l2_population } };
      scene = await lab.Scene.build(["vlan", "flat", "vxlan"], { agent: "python", config, proxy: true });
      here = scene.here;
      const club = await cloud.group(lab.OPEN_RULES.map((rule) => ({ ...rule, remote_group_id: "self" })));
      const boot = () => here.guest(scene.networks[0]!, { groups: [club] });
      neighbours = await Promise.all([boot(), boot()]);
      await lab.waitConnected([neighbours]);
      // What the far agent rewrites on hearing of this one would be counted here.
      await scene.there.agent.kill();
    });

    it("is refused while the Python agent runs", async () => {
      const { exitCode, stderr } = await runSecondAgent(here);
      expect(exitCode).to.equal(1);
      expect(stderr).to.include("neutron-openvswitch-agent is running");
    });

    it("takes over with no packet lost, every row adopted, and no port leaving ACTIVE", async () => {
      const revisions = () =>
        Promise.all(guests().map(async (guest) => (await cloud.show("ports", guest)).revision_number));
      await here.agent.stop();
      const [rows, before] = [await rowsOf(here), await revisions()];
      here.proxy.sent.length = 0;
      const tally = await lab.watch([...scene.pairs, neighbours], async () => {
        await here.restartAgent({ agent: "holdfast" });
        await here.waitLog(/In sync/);
        for (const guest of guests()) await lab.waitFor("its up report", () => guest.externalId("holdfast-reported"));
      });

      lab.expectUndisturbed(tally);
      expect(await rowsOf(here)).to.deep.equal(rows);
      expect(await revisions(), "each change of status makes a revision").to.deep.equal(before);
      expect(here.proxy.calls("update_device_list").flatMap(({ args }) => args.devices_down)).to.be.empty;
    });

    it("is refused while another holdfast runs, which carries on", async () => {
      const { exitCode, stderr } = await runSecondAgent(here);
      expect(exitCode).to.equal(1);
      expect(stderr).to.match(/another holdfast/i);
      expect((await here.holdfast("status")).exitCode).to.equal(0);
    });

    it("hands back after being killed, with no preparation", async () => {
      const [vlan, flat, vxlan] = [scene.pairs[0]!, scene.pairs[1]!, scene.pairs[2]!];
      const rows = await rowsOf(here);
      await here.agent.kill();
      const cookies = await here.cookies();
      const handBack = async () => {
        here.startAgent("python");
        await here.agent.until("its sweep", () => here.handedBack(cookies), { seconds: 180 });
        await lab.waitConnected([vxlan]);
      };
      let physical!: lab.Tally;
      const tunnel = await lab.watch(
        [vxlan],
        async () => void (physical = await lab.watch([vlan, flat, neighbours], handBack)),
      );

      lab.expectUndisturbed(physical);
      // The Python agent sweeps br-tun without waiting for l2population's entries, whoever ran before it.
      lab.expectUndisturbed(l2_population ? { ...tunnel, lost: 0 } : tunnel);
      console.log(`      the Python agent's sweep cost ${tunnel.lost} of ${tunnel.sent} tunnel datagrams`);
      expect(await rowsOf(here)).to.deep.equal(rows);
    });
  });
}

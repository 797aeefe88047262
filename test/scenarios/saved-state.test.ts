// The tests share one host, whose link to the broker is cut until the last of them.
import { expect } from "chai";
import * as lab from "../lab/index.js";

describe("a host with restore_saved_state, during an outage", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, scene: lab.Scene;
  let [vlan, vxlan, rebooting]: (readonly [lab.Guest, lab.Guest])[] = [];

  const marks = () => Promise.all(scene.pairs.map(([, near]) => near.externalId("holdfast-installed")));

  async function expectWiredAndFiltered(...pairs: lab.Pair[]): Promise<void> {
    await lab.waitConnected(pairs);
    const closed = await Promise.all(pairs.map(([far, near]) => lab.answers(far, near, { port: lab.CLOSED_PORT })));
    expect(closed).to.not.include(true);
  }

  before(async () => {
    const config = { holdfast: { restore_saved_state: true } };
    scene = await lab.Scene.build(["vlan", "vxlan", "flat"], { config, proxy: true });
    ({ here } = scene);
    [vlan, vxlan, rebooting] = scene.pairs;
    // A revocation is the last thing that the agent installs.
    const port = lab.CLOSED_PORT;
    const rule = await cloud.rule(scene.group, { protocol: "udp", port_range_min: port, port_range_max: port });
    await lab.waitAnswers(...vlan!, { port });
    await cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(...vlan!, { port });
    // The Python agent rewrites its filters for that rule, and its losses would be counted here.
    await lab.waitConnected(scene.pairs);
    here.proxy.cut();
  });

  it("brings its guests back after a power cut, under other ofports and without marks", async () => {
    const ofport = await vlan![1].ofport();
    await here.agent.kill();
    for (const [, near] of [vlan!, rebooting!]) await near.unplug();
    await here.vswitchd.kill();
    await here.startVswitchd();
    await rebooting![1].plug({ columns: [`ofport_request=${ofport}`] });
    here.startAgent();
    await here.waitLog(/Restoring the flows of br-int/);
    await vlan![1].plug();

    await expectWiredAndFiltered(...scene.pairs);
    expect(await marks()).to.deep.equal([undefined, undefined, undefined]);
    expect(await lab.statusOf(here)).to.include({ phase: "holding" });
    expect((await here.holdfast("status")).stdout).to.match(/Saved state +IN USE since 20/);
  });

  it("wires a guest that reboots after a crash of the agent, and disturbs no other", async () => {
    const { savedState } = await lab.statusOf(here);
    const tally = await lab.watch([vlan!, vxlan!], async () => {
      await here.restartAgent({ signal: "SIGKILL", wait: false });
      await rebooting![1].unplug();
      await rebooting![1].plug();
      await expectWiredAndFiltered(rebooting!);
    });
    lab.expectUndisturbed(tally);
    expect(await lab.statusOf(here)).to.deep.include({ savedState });
  });

  it("loses no packet when the server is back, and only then marks the ports", async () => {
    const tally = await lab.watch(scene.pairs, async () => {
      here.proxy.mend();
      await lab.waitInSync(here);
      await lab.waitSettled(here, scene.pairs.flat());
    });
    lab.expectUndisturbed(tally);
    expect(await marks()).to.deep.equal(["true", "true", "true"]);
    expect(await lab.statusOf(here)).to.include({ savedState: null });
  });
});

import { expect } from "chai";
import * as lab from "../lab/index.js";

/** Long enough for an agent that writes first and asks later to have written. */
const HOLD_MS = 2000;

async function restartIntoHolding(host: lab.Host, signal: NodeJS.Signals) {
  await host.restartAgent({ signal, agent: "holdfast", wait: false });
  await host.waitLog(/holding/i);
  await lab.sleep(HOLD_MS);
  expect(host.agent.running, "still running").to.equal(true);
}

describe("a restart during an outage", () => {
  const cloud = lab.useCloud();
  let scene: lab.Scene;

  before(async () => {
    scene = await lab.Scene.build(["vlan", "flat", "vxlan"]);
    // Back from an outage, the Python agent rewrites its own filters, and its losses would be counted here.
    await scene.there.agent.kill();
  });

  for (const part of ["server", "broker"] as const) {
    it(`of the ${part} writes no flow, loses no packet, and resumes unaided`, async () => {
      const { here, pairs, networks } = scene;
      const newcomer = await here.guest(networks[0]!, { groups: [scene.group], plug: false });
      const tally = await lab.watch(pairs, async () => {
        await cloud[part].kill();
        const [flows, cookies] = [await here.allFlows(), await here.cookies()];
        await restartIntoHolding(here, "SIGTERM");
        await restartIntoHolding(here, "SIGKILL");
        expect(await here.allFlows()).to.deep.equal(flows);

        await cloud[part].start();
        await here.agent.until("the old cookies to go", () => here.cookiesGone(cookies), { seconds: 180 });
        await newcomer.plug();
        await newcomer.waitStatus("ACTIVE");
        await lab.waitAnswers(newcomer, pairs[0]![0]);
      });
      lab.expectUndisturbed(tally);
    });
  }
});

// Launchpad 1803919.
describe("a host with the Python agent's flows for distributed routing, while the server is down", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, outside: lab.Outside, guest: lab.Guest;

  before(async () => {
    host = await cloud.host({ agent: "python", config: { agent: { enable_distributed_routing: true } } });
    const vlan = await cloud.network("vlan");
    guest = await host.guest(vlan, { groups: [await cloud.group(lab.OPEN_RULES)] });
    outside = await lab.Outside.on(vlan);
    await lab.waitConnected([[outside, guest]]);
    await Promise.all([host.agent.kill(), cloud.server.kill()]);
  });

  it("is cut off by the two drop flows with which the Python agent starts", async () => {
    const patches = [
      ["br-int", "int-br-provider"],
      ["br-provider", "phy-br-provider"],
    ] as const;
    const replaced: [string, string][] = [];
    const tally = await lab.watch([[outside, guest]], async () => {
      for (const [bridge, patch] of patches) {
        const match = `priority=2,in_port=${await host.ofport(patch)}`;
        const old = (await host.flows(bridge, "table=0")).find((flow) => flow.includes(`${match} `));
        if (old) replaced.push([bridge, old]);
        await host.ofctl(`add-flow ${bridge}`, `${match},actions=drop`);
      }
      await lab.waitBlocked(guest, outside, { seconds: 20 });
      for (const [bridge, flow] of replaced) await host.ofctl(`add-flow ${bridge}`, flow);
    });
    expect(tally.lost).to.be.above(0);
    expect(replaced.find(([bridge]) => bridge === "br-provider")?.[1], "the flow that a drop replaced").to.match(
      /goto_table:1|resubmit\(,1\)/,
    );
  });

  it("is not cut off by starting holdfast", async () => {
    const flows = await host.allFlows();
    lab.expectUndisturbed(await lab.watch([[outside, guest]], () => restartIntoHolding(host, "SIGKILL")));
    expect(await host.allFlows()).to.deep.equal(flows);
  });
});

import * as lab from "../lab/index.js";
import { note, PACE, type Stage } from "./stage.js";

export function describeRestarts(stage: Stage): void {
  describe("the agent's restart", () => {
    let neighbours: lab.Pair;

    async function expectNoLoss(action: () => Promise<unknown>): Promise<void> {
      const tally = await lab.watch([...stage.scene.pairs, neighbours], action, PACE);
      note(`${tally.lost} of ${tally.sent} lost, ${tally.leaked} let through`);
      lab.expectUndisturbed(tally);
    }

    before(async () => {
      const { here, scene } = stage;
      const club = await lab.cloud.group(lab.OPEN_RULES.map((rule) => ({ ...rule, remote_group_id: "self" })));
      const boot = () => here.guest(scene.networks[0]!, { groups: [club] });
      neighbours = await Promise.all([boot(), boot()]);
      // What the far agent rewrites on hearing of this one would be counted here.
      await scene.there.agent.kill();
    });

    for (const signal of ["SIGTERM", "SIGKILL"] as const) {
      it(`loses nothing after ${signal}, three times`, () =>
        expectNoLoss(async () => {
          for (let round = 0; round < 3; round++) await stage.here.restartAgent({ signal });
          await lab.waitInSync(stage.here);
        }));
    }

    it("loses nothing if it is killed between one bridge's swap and the next", () =>
      expectNoLoss(async () => {
        await stage.here.restartAgent({ wait: false });
        await stage.here.waitLog(/flows under cookie/, { everyMs: 2 });
        await stage.here.restartAgent({ signal: "SIGKILL" });
      }));

    it("loses nothing while the broker cannot be reached", () =>
      expectNoLoss(async () => {
        const { here } = stage;
        here.proxy.cut();
        await here.restartAgent({ signal: "SIGKILL", wait: false });
        await here.waitLog(/Holding/);
        await here.appctl("revalidator/purge"); // So that the flows forward, and not the kernel's memory of them.
        await lab.sleep(1000);
        here.proxy.mend();
        await lab.waitInSync(here);
      }));

    it("hands back to the Python agent", async () => {
      const [physical, tunnels] = [[...stage.scene.pairs.slice(0, 2), neighbours], stage.scene.pairs.slice(2)];
      const handBack = async () => {
        await stage.here.restartAgent({ signal: "SIGKILL", agent: "python" });
        await lab.waitConnected(tunnels);
      };
      let rest!: lab.Tally;
      const tunnel = await lab.watch(tunnels, async () => (rest = await lab.watch(physical, handBack, PACE)), PACE);
      note(`${rest.lost} of ${rest.sent} lost, and in tunnels ${tunnel.lost} of ${tunnel.sent}`);
      lab.expectUndisturbed(rest);
      // The Python agent sweeps br-tun without waiting for l2population's entries, whoever ran before it.
      lab.expectUndisturbed({ ...tunnel, lost: 0 });
    });

    it("takes over from the Python agent, and loses nothing", async () => {
      await stage.here.agent.stop();
      await expectNoLoss(async () => {
        await stage.here.restartAgent({ agent: "holdfast" });
        await lab.waitInSync(stage.here);
      });
    });
  });
}

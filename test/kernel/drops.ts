import { expect } from "chai";
import type { Drops } from "../../src/control/shapes.js";
import * as lab from "../lab/index.js";
import type { Stage } from "./stage.js";

export function describeDrops(stage: Stage): void {
  describe("dropped packets", () => {
    it("are each counted, and sampled through the kernel's meter", async () => {
      const { here, scene } = stage;
      const guest = await here.guest(scene.networks[0]!, { groups: [await lab.cloud.group(lab.OPEN_RULES)] });
      const sender = scene.pairs[0]!.find(({ host }) => host !== here)!;
      await lab.waitAnswers(sender, guest);
      await sender.attempt("ping -q -c 30 -i 0.05 -W 0.1", guest.ip);
      const drops = await lab.waitFor("the count", async () => {
        const answer = JSON.parse((await here.holdfast("drops", guest.id, "--json")).stdout) as { drops: Drops[] };
        return answer.drops.find(({ reason, packets }) => reason === "no-ingress-rule" && packets >= 30);
      });
      expect([drops.packets, drops.samples[0]?.packet.protocol]).to.deep.equal([30, "icmp/8"]);
      expect(await here.ofctl("meter-stats br-int")).to.match(/^0: packet_count:[1-9]/m);
    });
  });
}

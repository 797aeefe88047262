// tools/upgrade builds the release, and runs this file.
import { expect } from "chai";
import * as lab from "../lab/index.js";

describe("an upgrade from the last release, and the way back", () => {
  lab.useCloud();

  it("lose no packet, and keep each port's tag and mark", async () => {
    const folder = process.env.HOLDFAST_RELEASED;
    if (!folder) throw new Error("Run this file with tools/upgrade.");
    const released = ["node", `${folder}/dist/cli/main.js`, "run"];
    const scene = await lab.Scene.build(["vlan", "flat", "vxlan"], { agent: released });
    const { here, pairs } = scene;
    const rows = () =>
      Promise.all(pairs.map(async ([, near]) => [await near.tag(), await near.externalId("holdfast-installed-ts")]));
    const before = await rows();

    for (const agent of ["holdfast", released, "holdfast"] as const) {
      const tally = await lab.watch(pairs, () => here.restartAgent({ agent, signal: "SIGKILL" }));
      console.log(
        `      to ${agent === released ? "the release" : "this checkout"}: ${tally.lost} of ${tally.sent} lost`,
      );
      lab.expectUndisturbed(tally);
      expect(await rows()).to.deep.equal(before);
    }
    await lab.waitSettled(
      here,
      pairs.map(([, near]) => near),
    );
  });
});

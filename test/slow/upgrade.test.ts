// tools/upgrade builds the release, and runs this file.
import { expect } from "chai";
import * as lab from "../lab/index.js";
import { Systemd } from "../lab/systemd.js";

describe("an upgrade from the last release, and the way back", () => {
  const cloud = lab.useCloud();
  const folder = process.env.HOLDFAST_RELEASED;
  if (!folder) throw new Error("Run this file with tools/upgrade.");

  it("lose no packet, and keep each port's tag and mark", async () => {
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

  it("lose no packet when the released .deb is upgraded under systemd", async () => {
    const host = await cloud.host({ start: false });
    const node = await Systemd.boot(host, { install: false });
    const [deb] = (await lab.run([`${folder}/tools/package`, lab.scratch("released-deb")])).split("\n");
    await node.run("dpkg --install --ignore-depends=nodejs", deb!);
    await node.run("systemctl enable --now holdfast");
    await node.run("holdfast status --wait 90");
    const [network, group] = await Promise.all([cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
    const guest = () => host.guest(network, { groups: [group] });

    const tally = await lab.watch([await Promise.all([guest(), guest()])], async () => {
      await node.install();
      await node.run("rm /usr/bin/node");
      await node.run("holdfast restart");
    });
    lab.expectUndisturbed(tally);
    expect(await node.run(`readlink /proc/${await node.show("MainPID")}/exe`)).to.equal("/usr/lib/holdfast/node");
    expect(await node.show("UnitFileState")).to.equal("enabled");
  });
});

import { readFileSync } from "node:fs";
import { expect } from "chai";
import { FLOOD_RULES } from "../lab/flood.js";
import * as lab from "../lab/index.js";
import { BOTH_WAYS, BULK, BULK_ALLOWED, qosPolicy, steadyRate } from "../lab/qos.js";
import { note, PACE, type Stage, TYPES } from "./stage.js";

/** All that an upgrade does to the daemons, once the new files are unpacked. */
const PACKAGE_SCRIPT = `
  export DPKG_MAINTSCRIPT_PACKAGE=openvswitch-switch DPKG_MAINTSCRIPT_NAME=postinst
  /var/lib/dpkg/info/openvswitch-switch.postinst configure 1`;

/** The longer of a pair's two silences, in seconds. */
function pauseOf(pair: lab.Pair, { losses }: lab.Tally): number {
  const ways = losses.filter((way) => pair.some(({ name }) => way.startsWith(`${name} `)));
  return (Math.max(0, ...ways.map((way) => Number(/: (\d+), from/.exec(way)![1]))) * PACE.everyMs) / 1000;
}

export function describeSwitchRestarts(stage: Stage): void {
  describe("the switch's restart", () => {
    /** These have not spoken yet, so the kernel has no flow for them. */
    let idle: lab.Guest, outside: lab.Machine;

    async function followRunbook(): Promise<void> {
      const page = readFileSync(`${lab.CHECKOUT}/docs/runbooks/open-vswitch.md`, "utf8");
      for (const line of /^```sh\n(.*?)\n```/ms.exec(page)![1]!.split("\n")) {
        if (line.startsWith("holdfast ")) await stage.here.run("", ...lab.HOLDFAST, ...line.split(" ").slice(1));
        else await stage.here.vm.sh(line.startsWith("apt-get ") ? PACKAGE_SCRIPT : line);
      }
    }

    /** How long a conversation waits that begins as ovs-vswitchd ends. */
    async function timeNewcomer(): Promise<number> {
      const { agent } = stage.here;
      const logged = agent.log().length;
      const waitLine = (text: string) => agent.until(text, () => agent.log().includes(text, logged), { seconds: 240 });
      await waitLine("Lost the connection to a bridge");
      const began = performance.now();
      // By then the old daemon is gone, and cannot cache a flow for the pair.
      await waitLine("no connection to ovsdb-server");
      await lab.waitAnswers(outside, idle, { seconds: 180 });
      return (performance.now() - began) / 1000;
    }

    before(async () => {
      const [lan] = stage.scene.networks;
      const groups = [stage.scene.group, await lab.cloud.group(FLOOD_RULES)];
      const fields = { qos_policy_id: (await qosPolicy(lab.cloud, ...BOTH_WAYS)).id };
      [idle, outside] = await Promise.all([stage.here.guest(lan!, { groups, fields }), lab.Outside.on(lan!)]);
      await lab.waitInSync(stage.here);
    });

    it("as the runbook has it costs a pause, but lets nothing through, and brings back every flow and limit", async () => {
      const { here, scene } = stage;
      const pid = () => here.vm.sh("cat /run/openvswitch/ovs-vswitchd.pid");
      const state = async () => [...(await here.allFlows()), ...(await here.ofctl("dump-meters br-int")).split("\n")];
      const [oldPid, before] = [await pid(), await state()];
      let waited = 0;
      const restart = async () => {
        [waited] = await Promise.all([timeNewcomer(), followRunbook()]);
        await lab.waitConnected(scene.pairs);
      };
      const tally = await lab.watch(scene.pairs, restart, PACE);
      const pauses = scene.pairs.map((pair, i) => `${TYPES[i]} ${pauseOf(pair, tally).toFixed(1)} s`);
      note(`${tally.lost} of ${tally.sent} lost: ${pauses.join(", ")}. A new pair waited ${waited.toFixed(1)} s`);

      expect(await pid(), "ovs-vswitchd").to.not.equal(oldPid);
      expect(tally).to.include({ leaked: 0, broken: 0 });
      expect(await state()).to.have.members(before);
      const rates = await Promise.all([steadyRate(idle, outside, BULK), steadyRate(outside, idle, BULK)]);
      for (const rate of rates) expect(rate).to.be.closeTo(BULK_ALLOWED.perSecond, BULK_ALLOWED.perSecond / 10);
    }).timeout(400_000);
  });
}

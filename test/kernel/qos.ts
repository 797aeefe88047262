import { expect } from "chai";
import { expectLimited, flood, FLOOD_RULES, kilobits, type Load } from "../lab/flood.js";
import * as lab from "../lab/index.js";
import { BOTH_WAYS, BULK, BULK_ALLOWED, LIMIT, qosPolicy, type QosRule, steadyRate } from "../lab/qos.js";
import { note, type Stage } from "./stage.js";

/** The kernel's policer does not count the Ethernet header. */
const POLICED = kilobits(LIMIT.max_kbps, LIMIT.max_burst_kbps, { ...BULK, bytes: BULK.bytes - 14 });
const SMALL: Load = { bytes: 64, perSecond: 2500 };
const TRICKLE: Load = { ...SMALL, perSecond: 20 };
const SMALL_ALLOWED = { perSecond: 1000, burst: 1000 };
const [WIRE_KBPS, MINIMUM_KBPS] = [2000, 1500];

const kbps = (perSecond: number): number => Math.round((perSecond * BULK.bytes) / 125);

/** A trickle first has the kernel cache the flows. The whole load would bury the emulated ovs-vswitchd in upcalls. */
async function rateOfSmall(from: lab.Machine, to: lab.Machine): Promise<number> {
  await flood(from, to, TRICKLE);
  return steadyRate(from, to, SMALL);
}

export function describeQos(stage: Stage): void {
  describe("QoS", () => {
    let groups: lab.Resource[], far: lab.Guest, farToo: lab.Guest;
    const restart = () => stage.here.restartAgent({ signal: "SIGKILL" });

    async function boot(host: lab.Host = stage.here): Promise<lab.Guest> {
      const guest = await host.guest(stage.scene.networks[0]!, { groups });
      await lab.waitConnected([[stage.scene.pairs[0]![1], guest]]);
      return guest;
    }

    async function give(guest: lab.Guest, ...rules: QosRule[]): Promise<void> {
      await guest.update({ qos_policy_id: (await qosPolicy(lab.cloud, ...rules)).id });
    }

    before(async () => {
      groups = [await lab.cloud.group([...lab.OPEN_RULES, ...FLOOD_RULES])];
      [far, farToo] = await Promise.all([boot(stage.scene.there), boot(stage.scene.there)]);
    });

    it("keeps bandwidth limits both ways without a meter, also through a restart, and lifts them with the policy", async () => {
      const guest = await boot();
      const waitKernel = (wanted: boolean) =>
        lab.waitFor("the kernel's limits", async () => {
          const shown = await stage.here.vm.sh(`tc qdisc show dev ${guest.device}`);
          return ["ingress", "htb"].every((qdisc) => shown.includes(`qdisc ${qdisc}`) === wanted);
        });
      const rates = async () =>
        (await Promise.all([steadyRate(guest, far, BULK), steadyRate(far, guest, BULK)])).map(kbps);
      await give(guest, ...BOTH_WAYS);
      await waitKernel(true);
      await lab.waitInSync(stage.here);
      expect(await stage.here.ofctl("dump-meters br-int")).not.to.include("kbps");

      let inward!: ReturnType<typeof flood>;
      const outward = await flood(guest, far, BULK, () => (inward = flood(far, guest, BULK, restart)));
      expectLimited(outward, POLICED);
      expectLimited(await inward, BULK_ALLOWED);
      const limited = await rates();
      for (const rate of limited) expect(rate).to.be.closeTo(LIMIT.max_kbps, LIMIT.max_kbps / 10);

      await guest.update({ qos_policy_id: null });
      await waitKernel(false);
      const free = await rates();
      note(
        `a limit of ${LIMIT.max_kbps} kbit/s: out and in, ${limited.join(" and ")}. Without it, ${free.join(" and ")}`,
      );
      for (const rate of free) expect(rate).to.be.above(2 * LIMIT.max_kbps);
    });

    it("keeps packet rate limits both ways, also through a restart", async () => {
      const guest = await boot();
      const rates = async () => [await rateOfSmall(guest, far), await rateOfSmall(far, guest)].map(Math.round);
      const free = await rates();
      const limit = { max_kpps: 1, max_burst_kpps: 1 };
      await give(
        guest,
        ...["egress", "ingress"].map((direction): QosRule => ["packet_rate_limit", { ...limit, direction }]),
      );
      await stage.waitFlows("the meters", (flows) => flows.match(/meter:/g)?.length === 2);
      const limited = await rates();
      note(`a limit of 1000 packets a second: out and in, ${limited.join(" and ")}. Without it, ${free.join(" and ")}`);
      for (const rate of free) expect(rate, "what the emulator can carry").to.be.above(1500);
      for (const rate of limited) expect(rate).to.be.closeTo(1000, 100);
      await flood(guest, far, TRICKLE);
      expectLimited(await flood(guest, far, SMALL, restart), SMALL_ALLOWED);
      await flood(far, guest, TRICKLE);
      expectLimited(await flood(far, guest, SMALL, restart), SMALL_ALLOWED);
    });

    it("gives a guest its minimum bandwidth on a wire that another floods, also after a restart", async () => {
      const [guest, rival] = await Promise.all([boot(), boot()]);
      const index = /@if(\d+)/.exec(await stage.scene.there.run("ip -o link show eth1"))![1]!;
      const wire = new RegExp(`^${index}: (\\w+)`, "m").exec(await lab.sh("ip -o link"))![1]!;
      const share = async (): Promise<number[]> => {
        await lab.sh(`
          tc qdisc add dev ${wire} root handle 1: htb default 1
          tc class add dev ${wire} parent 1: classid 1:1 htb rate ${WIRE_KBPS}kbit`);
        const modest = { ...BULK, perSecond: 220 };
        const rates = Promise.all([steadyRate(guest, far, modest, 4000), steadyRate(rival, farToo, BULK, 4000)]);
        return (await rates.finally(() => lab.sh(`tc qdisc del dev ${wire} root`))).map(kbps);
      };
      const without = await share();
      await give(guest, ["minimum_bandwidth", { min_kbps: MINIMUM_KBPS }]);
      await stage.waitFlows("the queue", (flows) => flows.includes("set_queue"));
      await restart();
      const promised = await share();
      note(
        `a minimum of ${MINIMUM_KBPS} of ${WIRE_KBPS} kbit/s: guest and rival, ${promised.join(" and ")}. Without it, ${without.join(" and ")}`,
      );
      expect(without[0]).to.be.below(0.75 * MINIMUM_KBPS);
      expect(promised[0]).to.be.above(0.9 * MINIMUM_KBPS);
    });
  });
}

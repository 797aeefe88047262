import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { HYBRID_DIFFERENCES } from "../differential/differences.js";
import { compareHybrid, ipv4Only } from "../differential/hybrid.js";
import { Random } from "../differential/random.js";
import { Twins } from "../differential/twins.js";
import { WorldMaker } from "../differential/world.js";
import * as lab from "../lab/index.js";

const SEED = Number(process.env.HOLDFAST_SEED ?? 1);
const FRAMES = Number(process.env.HOLDFAST_FRAMES ?? 1200);

describe("holdfast beside the Python agent's iptables_hybrid driver", () => {
  const cloud = lab.useCloud();

  it("gives real frames the same verdicts, apart from the documented differences", async () => {
    const twins = await Twins.start(cloud, { hybrid: true });
    const world = await new WorldMaker(cloud, twins.holdfast.name).make(new Random(SEED), ["vlan", "flat"], [ipv4Only]);
    await twins.plug(world);
    const tally = await compareHybrid(twins, world, SEED, FRAMES);
    writeFileSync(`${lab.LOGS}/differential-hybrid.txt`, tally.report);
    expect(tally.faults.slice(0, 5), `of ${tally.faults.length} faults`).to.deep.equal([]);

    const oneSided = [
      ...["ingress", "egress"].flatMap((side) => ["prefix", "group"].map((remote) => `${side} rule for ${remote}`)),
      ...["IPv4 with ports", "IPv6 with ports", "IPv4 ICMP", "IPv6 ICMP", "stateless group", "to a group MAC"],
      ...["doubtful source MAC", "doubtful IPv4 source", "doubtful IPv6 source"],
      ...["ARP", "DHCPv4", "DHCPv6", "neighbour advertisement", "other discovery"],
    ].filter((kind) => !tally.kinds.get(kind)?.allowed || !tally.kinds.get(kind)?.dropped);
    expect(oneSided, "kinds of packet that were not both allowed and dropped").to.deep.equal([]);
    for (const kind of ["IPv4 reply", "IPv6 reply", "other ethertype"])
      expect(tally.kinds.get(kind)?.allowed, kind).to.be.above(0);
  }).timeout(FRAMES * 200 + 240_000);

  it("allows for no difference that the manual does not list", () => {
    const page = readFileSync(`${lab.CHECKOUT}/docs/hybrid.md`, "utf8");
    for (const name of Object.keys(HYBRID_DIFFERENCES)) expect(page).to.include(`**${name}.**`);
  });
});

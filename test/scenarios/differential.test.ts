import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { compare, type Round, Tally } from "../differential/compare.js";
import { DIFFERENCES, ROUTING_DIFFERENCES } from "../differential/differences.js";
import { trunk } from "../differential/extras.js";
import { Random } from "../differential/random.js";
import { Twins } from "../differential/twins.js";
import { type World, WorldMaker } from "../differential/world.js";
import * as lab from "../lab/index.js";

const TYPES = ["vlan", "vxlan"] as const;
const REMOTES = ["any", "prefix", "group", "address group"];
const ANSWERS = ["reply", "error about the opening", "error about a reply"];
/** The Python agent may do as holdfast does: by the order in which it wires the ports, or in a later release. */
const MAY_AGREE = ["A MAC that two ports claim", ...(lab.RELEASE === "zed" ? [] : ["RARP", "Permitted ethertypes"])];

describe("holdfast beside the Python agent", () => {
  const cloud = lab.useCloud();
  let twins: Twins;
  let world: World;

  before(async () => {
    twins = await Twins.start(cloud);
    world = await new WorldMaker(cloud, twins.holdfast.name).make(new Random(1), TYPES, [trunk]);
    await twins.plug(world);
  });

  async function agree(round: Round): Promise<Tally> {
    const tally = await compare(twins, world, round);
    writeFileSync(`${lab.LOGS}/differential-${twins.mode}.txt`, tally.report);
    expect(tally.faults.slice(0, 5), `of ${tally.faults.length} faults`).to.deep.equal([]);
    return tally;
  }

  function expectBothVerdicts(tally: Tally, kinds: string[]): void {
    const oneSided = kinds.filter((kind) => {
      const counts = tally.kinds.get(`${twins.mode}: ${kind}`);
      return !counts?.allowed || !counts.dropped;
    });
    expect(oneSided, "kinds of packet that were not both allowed and dropped").to.deep.equal([]);
  }

  it("filters alike with the openvswitch driver, apart from the documented differences", async () => {
    await twins.switchTo("openvswitch");
    const tally = await agree({ seed: 1, traced: 6000, sent: 400 });
    expectBothVerdicts(tally, [
      ...["ingress", "egress"].flatMap((direction) => REMOTES.map((remote) => `${direction} rule for ${remote}`)),
      ...["with ports", "without ports", "ICMP", ...ANSWERS].flatMap((kind) => [`IPv4 ${kind}`, `IPv6 ${kind}`]),
      ...["guest", "remote", "trusted", "no port security"].flatMap((end) => [`guest to ${end}`, `${end} to guest`]),
      ...["several groups", "stateless group", "established", "from a trunk's subport", "to a trunk's subport"],
      ...["doubtful source MAC", "doubtful IPv4 source", "doubtful IPv6 source", "real frames, new"],
      ...["ARP", "RARP", "DHCPv4", "DHCPv6", "neighbour advertisement", "other discovery", "other ethertype"],
      ...["from an address pair or link-local address", "from the MAC of an address pair"],
      ...TYPES.flatMap((type) => ["inward", "outward", "on the host"].map((way) => `${type} network, ${way}`)),
    ]);
    expect([...tally.differences.keys()]).to.include.members(
      Object.keys(DIFFERENCES).filter((name) => !MAY_AGREE.includes(name)),
    );
  });

  it("is caught when a rule's range is one port too long", async () => {
    await twins.switchTo("openvswitch");
    const { holdfast } = twins;
    const ranged = (await holdfast.flows("br-int")).filter((flow) => /\btp_dst=\d+ actions=.*->reg1$/.test(flow));
    const widened = ranged.map((flow) => flow.replace(/tp_dst=(\d+)/, (_, port) => `tp_dst=${(+port + 1) % 65536}`));
    const file = `${holdfast.runDir}/widened.flows`;
    writeFileSync(file, widened.join("\n"));
    await holdfast.agent.stop();
    try {
      await holdfast.ofctl(`add-flows br-int ${file}`);
      const { faults } = await compare(twins, world, { seed: 1, traced: 2000, sent: 0 });
      expect(faults).to.not.be.empty;
      for (const fault of faults) expect(fault, "only packets that got through").to.include("instead of []");
    } finally {
      await holdfast.restartAgent();
    }
  });

  it("checks sources alike with the noop driver", async () => {
    await twins.switchTo("noop");
    const tally = await agree({ seed: 2, traced: 2000, sent: 100 });
    expectBothVerdicts(tally, ["doubtful source MAC", "ARP", "neighbour advertisement"]);
  });

  it("lets the same packets through with enable_security_group = false", async () => {
    await twins.switchTo("disabled");
    const tally = await agree({ seed: 3, traced: 1000, sent: 100 });
    expect(tally.kinds.get("disabled: doubtful source MAC")?.allowed).to.be.above(0);
    expect(tally.kinds.get("disabled: remote to guest")).to.include({ dropped: 0 });
  });

  it("knows the very differences that the manual lists", () => {
    const listedIn = (file: string) => {
      const page = readFileSync(`${lab.CHECKOUT}/docs/${file}`, "utf8");
      const section = page.split(/^## /m).find((text) => text.startsWith("Differences"))!;
      return Array.from(section.matchAll(/^\| \*\*(.+?)\*\*/gm), ([, name]) => name);
    };
    expect(listedIn("compatibility.md")).to.have.members(Object.keys(DIFFERENCES));
    expect(listedIn("distributed-routing.md")).to.have.members(Object.keys(ROUTING_DIFFERENCES));
  });
});

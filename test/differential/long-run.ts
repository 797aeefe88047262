/** The body of tools/differential. */
import { writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { cloud, LOGS } from "../lab/index.js";
import { compare, Tally } from "./compare.js";
import { dscpMarks } from "./extras.js";
import { Random } from "./random.js";
import { Twins } from "./twins.js";
import { WorldMaker } from "./world.js";

const { values } = parseArgs({
  options: {
    packets: { type: "string", default: "100000" },
    seeds: { type: "string", default: "10" },
    first: { type: "string", default: "1" },
  },
});
const [packets, seeds, first] = [values.packets, values.seeds, values.first].map(Number) as [number, number, number];
if (![packets, seeds, first].every((number) => Number.isInteger(number) && number > 0) || seeds > 80) {
  console.error("--packets, --seeds and --first take whole numbers above 0, and a run has room for 80 seeds.");
  process.exit(2);
}

await cloud.start();
const twins = await Twins.start(cloud);
const maker = new WorldMaker(cloud, twins.holdfast.name);
const tally = new Tally();
for (let seed = first; seed < first + seeds; seed++) {
  const random = new Random(seed);
  const types = [seed % 2 ? "flat" : "vlan", (["vxlan", "local", "vlan"] as const)[seed % 3]!] as const;
  const world = await maker.make(random, types, [dscpMarks]);
  await twins.plug(world);
  // The other modes ignore the rules, which are most of what a seed decides, so one world does for them.
  const last = seed === first + seeds - 1;
  for (const mode of last ? (["openvswitch", "noop", "disabled"] as const) : (["openvswitch"] as const)) {
    await twins.switchTo(mode);
    const traced = Math.ceil(packets / seeds / (mode === "openvswitch" ? 1 : 4));
    const began = performance.now();
    await compare(twins, world, { seed, traced, sent: Math.ceil(traced / 40) }, tally);
    const seconds = ((performance.now() - began) / 1000).toFixed(1);
    console.log(`Seed ${seed}, ${mode}, ${types.join(" and ")}: ${seconds} s, ${tally.faults.length} faults so far`);
    writeFileSync(`${LOGS}/differential.txt`, [tally, ...tally.faults, ...tally.explanations].join("\n"));
  }
}
console.log([String(tally), ...tally.faults.slice(0, 20)].join("\n"));
process.exit(tally.faults.length > 0 ? 1 : 0);

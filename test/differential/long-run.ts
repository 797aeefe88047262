/** The body of tools/differential. */
import { writeFileSync } from "node:fs";
import { Command } from "commander";
import { count } from "../lab/arguments.js";
import { checkpoint, cloud, LOGS, type NetworkType } from "../lab/index.js";
import { compare, Tally } from "./compare.js";
import { dscpMarks, routers, trunk } from "./extras.js";
import type { Mode } from "./modes.js";
import { Random } from "./random.js";
import { Twins } from "./twins.js";
import { type World, WorldMaker } from "./world.js";

const MOST_SEEDS = 80;

const program = new Command("tools/differential")
  .description("Compare where holdfast and the Python agent send the same packets.")
  .option("--packets <number>", "how many to trace, over all seeds", count, 100_000)
  .option("--seeds <number>", "how many worlds with a trunk and marks", count, 7)
  .option("--routed <number>", "how many more that also have distributed routers and l2population", count, 3)
  .option("--first <number>", "the first seed", count, 1)
  .parse();
const { packets, seeds, routed, first } = program.opts<Record<"packets" | "seeds" | "routed" | "first", number>>();
if (packets === 0 || seeds + routed === 0 || seeds + routed > MOST_SEEDS) {
  program.error(`A run needs some packets, and from 1 to ${MOST_SEEDS} seeds.`, { exitCode: 2 });
}

await cloud.start();
const maker = new WorldMaker(cloud, "");
const tally = new Tally();

async function round(twins: Twins, world: World, seed: number, mode: Mode): Promise<void> {
  await twins.switchTo(mode);
  const traced = Math.ceil(packets / (seeds + routed) / (mode === "openvswitch" ? 1 : 4));
  const began = performance.now();
  await compare(twins, world, { seed, traced, sent: Math.ceil(traced / 40) }, tally);
  const seconds = ((performance.now() - began) / 1000).toFixed(1);
  const networks = `${twins.dvrMacs ? "routed " : ""}${world.networks.map(({ type }) => type).join(" and ")}`;
  console.log(`Seed ${seed}, ${mode}, ${networks}: ${seconds} s, ${tally.faults.length} faults so far`);
  writeFileSync(`${LOGS}/differential.txt`, tally.report);
}

async function series(from: number, length: number, distributed: boolean): Promise<void> {
  if (length === 0) return;
  const tidy = checkpoint();
  const twins = await Twins.start(cloud, { distributed });
  maker.host = twins.holdfast.name;
  for (let seed = from; seed < from + length; seed++) {
    const second: NetworkType = distributed ? "vxlan" : (["vxlan", "local", "vlan"] as const)[seed % 3]!;
    const extras = [dscpMarks, trunk, ...(distributed ? [routers] : [])];
    const world = await maker.make(new Random(seed), [seed % 2 ? "flat" : "vlan", second], extras);
    await twins.plug(world);
    await round(twins, world, seed, "openvswitch");
    // The other modes ignore the rules, which are most of what a seed decides, so one world does for them.
    if (distributed || seed < from + length - 1) continue;
    for (const mode of ["noop", "disabled"] as const) await round(twins, world, seed, mode);
  }
  await tidy();
}

await series(first, seeds, false);
await series(first + seeds, routed, true);
console.log([String(tally), ...tally.faults.slice(0, 20)].join("\n"));
process.exit(tally.faults.length > 0 ? 1 : 0);

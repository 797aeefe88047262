import { writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { Argument, Command } from "commander";
import { count } from "../lab/arguments.js";
import * as lab from "../lab/index.js";
import { busy } from "./cases/busy.js";
import { drops } from "./cases/drops.js";
import { failover } from "./cases/failover.js";
import { fleet } from "./cases/fleet.js";
import { forwarding, kernel } from "./cases/forwarding.js";
import { groups } from "./cases/groups.js";
import { growth } from "./cases/growth.js";
import { host, hybrid } from "./cases/host.js";
import { macs } from "./cases/macs.js";
import { chart } from "./chart.js";
import { type Options, progress } from "./options.js";
import type { Sheet } from "./sheet.js";

const CASES = { host, hybrid, growth, groups, busy, macs, drops, fleet, failover, forwarding, kernel };

const command = new Command("tools/bench")
  .description("Runs holdfast and the Python agent on the same work. Give it an idle machine.")
  .addArgument(new Argument("[case...]", "what to measure").choices(Object.keys(CASES)).default(["host"]))
  .option("--ports <number>", "host, hybrid: its ports, over 10 networks and 10 groups", count, 200)
  .option(
    "--sizes <numbers>",
    "growth: rising numbers of ports",
    (text) => text.split(",").map(count),
    [200, 1000, 2000],
  )
  .option("--hosts <number>", "fleet: its agents", count, 20)
  .option("--runs <number>", "how often a restart is measured", count, 3)
  .option("--limit <seconds>", "the time that an agent has for any one step", count, 600)
  .option("--no-python", "measure holdfast and the floor alone")
  .option("--out <path>", "writes PATH.json and PATH.svg, under /tmp or the checkout", "/tmp/holdfast-bench")
  .parse();
const { out, ...options } = command.opts<Options & { out: string }>();

const machine = {
  release: lab.RELEASE,
  node: process.version,
  cores: availableParallelism(),
  processor: cpus()[0]?.model,
};
const sheets: Sheet[] = [];
progress("starting the cloud");
await lab.cloud.start();
for (const name of command.processedArgs[0] as (keyof typeof CASES)[]) {
  const tidy = lab.checkpoint();
  try {
    const sheet = await CASES[name](options);
    sheets.push(sheet);
    console.log(`\n${sheet.title}\n\n${sheet.table()}\n`);
  } catch (error) {
    console.error(`The case ${name} has failed.`, error);
    process.exitCode = 1;
  }
  writeFileSync(`${out}.json`, `${JSON.stringify({ machine, options, sheets }, undefined, 2)}\n`);
  writeFileSync(`${out}.svg`, chart(sheets));
  await tidy();
  await lab.cloud.reset();
}
console.log(`Medians, with the least and the most. See also ${out}.json and ${out}.svg.`);
process.exit();

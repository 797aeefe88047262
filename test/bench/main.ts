import { writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { Command } from "commander";
import { count } from "../lab/arguments.js";
import * as lab from "../lab/index.js";
import { measure, measureFloor } from "./measures.js";
import { chart, table, type Results } from "./report.js";
import { buildWorkload, clear } from "./workload.js";

const { ports, runs, limit, python, out } = new Command("tools/bench")
  .description("Runs holdfast and the Python agent on the same work. Give it an idle machine.")
  .option("--ports <number>", "ports on the host, over 10 networks and 10 groups", count, 200)
  .option("--runs <number>", "how often a restart is measured", count, 3)
  .option("--limit <seconds>", "the time that an agent has for any one step", count, 600)
  .option("--no-python", "measure holdfast and the floor alone")
  .option("--out <path>", "writes PATH.json and PATH.svg, under /tmp or the checkout", "/tmp/holdfast-bench")
  .parse()
  .opts<{ ports: number; runs: number; limit: number; python: boolean; out: string }>();

const say = (who: string) => (step: string) =>
  console.log(`${(performance.now() / 1000).toFixed(0).padStart(5)} s  ${who}: ${step}`);
const results: Results = { holdfast: {}, python: {}, floor: {} };
const limits = { runs, seconds: limit };

say("lab")("starting the cloud");
await lab.cloud.start();
const work = await buildWorkload(ports, say("lab"));
await clear(work);
await measure(work, "holdfast", results.holdfast, limits, say("holdfast"));
results.floor = await measureFloor(work, runs);
if (python) {
  await clear(work);
  await measure(work, "python", results.python, limits, say("Python agent")).catch((error: Error) => {
    if (!error.message.startsWith("Waited")) throw error;
    say("Python agent")(`gave up. ${error.message}`);
  });
}

const machine = {
  release: lab.RELEASE,
  node: process.version,
  cores: availableParallelism(),
  processor: cpus()[0]?.model,
};
writeFileSync(`${out}.json`, `${JSON.stringify({ ports, machine, ...results }, undefined, 2)}\n`);
writeFileSync(
  `${out}.svg`,
  chart(results, `How many times better than the Python agent, at ${ports} ports (logarithmic)`),
);
console.log(`\n${table(results)}\n\nMedians, with the least and the most. See also ${out}.json and ${out}.svg.`);
process.exit(0);

// Plugs and unplugs the same ports again and again, and looks for anything that grows.
import { readdirSync } from "node:fs";
import { Command } from "commander";
import { count } from "../lab/arguments.js";
import * as lab from "../lab/index.js";

const PORTS = 100;
/** The heap of a process that leaks nothing still breathes by about this much. */
const MEMORY_SLACK = 1.15;

const { cycles } = new Command("tools/soak")
  .description("Plugs and unplugs ports, and fails if memory, flows, queues or descriptors grow.")
  .option("--cycles <number>", "how many times a port is plugged and unplugged", count, 10_000)
  .parse()
  .opts<{ cycles: number }>();

await lab.cloud.start();
const host = await lab.cloud.host();
const groups = [await lab.cloud.group([{ remote_group_id: "self" }])];
const ports: lab.Port[] = [];
for (let n = 0; n < 4; n++) ports.push(...(await host.ports(await lab.cloud.network("vlan"), PORTS / 4, { groups })));

const rounds = Math.max(10, Math.ceil(cycles / PORTS));
const samples = [];
for (let round = 1; round <= rounds; round++) {
  await host.plugIdle(ports);
  const marked = async () =>
    (await host.vsctl("--bare --columns=name find Interface external_ids:holdfast-installed=true")).split(/\s+/).length;
  await host.agent.until("the marks", async () => (await marked()) === PORTS);
  await host.vsctl("", ...ports.flatMap((port) => ["--", "del-port", lab.deviceOf(port)]));
  await host.agent.until("the flows to go", async () => (await host.countFlows("br-int", "table=140")) === 0);
  if (round % Math.floor(rounds / 10) !== 0) continue;
  const queues = (await lab.cloud.broker.ctl("-s list_queues name")).split("\n").length;
  const descriptors = readdirSync(`/proc/${host.agent.pid}/fd`).length;
  const memoryMiB = Math.round(host.agent.usage().memoryMiB);
  samples.push({ cycles: round * PORTS, memoryMiB, flows: (await host.allFlows()).length, queues, descriptors });
  console.log(JSON.stringify(samples.at(-1)));
}

// The first samples are the warm-up.
const [early, late] = [samples.slice(2, 5), samples.slice(-3)];
const grown = (["memoryMiB", "flows", "queues", "descriptors"] as const).filter(
  (key) =>
    Math.min(...late.map((sample) => sample[key])) >
    Math.max(...early.map((sample) => sample[key])) * (key === "memoryMiB" ? MEMORY_SLACK : 1),
);
console.log(grown.length > 0 ? `Grown: ${grown.join(", ")}` : "Nothing has grown.");
process.exit(Number(grown.length > 0));

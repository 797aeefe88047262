import { Command } from "commander";
import * as lab from "../lab/index.js";
import { Clashes } from "./clashes.js";
import { Extensions } from "./extensions.js";
import { Metadata } from "./metadata.js";
import { OddTenant } from "./odd-tenant.js";
import { Qos } from "./qos.js";
import { Routing } from "./routing.js";
import { runChaos } from "./run.js";
import { SavedState } from "./saved-state.js";
import { Smartnic } from "./smartnic.js";
import { Trunks } from "./trunks.js";
import { SERVER } from "../scenarios/extensions/stage.js";
import { count } from "../lab/arguments.js";

const { seed, minutes, faults, only } = new Command("tools/chaos")
  .description("Three hosts under counted traffic, with random changes and random faults.")
  .option("--seed <number>", "what the draws follow from", count, Date.now() % 1e6)
  .option("--minutes <number>", "go on for at least this long", count, 5)
  .option("--faults <number>", "and for at least this many faults", count, 0)
  .option("--only <pattern>", "draw only the kinds of fault whose names match", (text) => new RegExp(text))
  .parse()
  .opts<{ seed: number; minutes: number; faults: number; only?: RegExp }>();

console.log(`Seed ${seed}. Starting the cloud.`);
await lab.cloud.start({ server: SERVER });
let endsAt: number | undefined;
try {
  const result = await runChaos({
    seed,
    features: [Routing, Trunks, Qos, Extensions, Metadata, Smartnic, SavedState, OddTenant, Clashes],
    only,
    more: (done) => (endsAt ??= performance.now() + minutes * 60_000) > performance.now() || done < faults,
    onFault: (done, name) => console.log(`${String(done).padStart(5)}  ${name}`),
  });
  console.table(Object.fromEntries(result.counts));
  console.log(`Seed ${seed}: ${result.faults} faults. Each switch equals a fresh compile.`);
  console.log(
    `Allowed: ${result.sent} sent, ${result.lost.length} lost, and ${result.lostToDamage} more while a switch was down or tampered with.`,
  );
  console.log(`Forbidden: ${result.forbidden} sent, ${result.leaked} let through.`);
  const shown = [...result.shown].map(([name, times]) => `${name} (${times})`);
  console.log(`Changes that probes saw take effect: ${shown.join(", ") || "none"}.`);
  for (const summary of result.summaries) console.log(summary);
  process.exit(0);
} catch (error) {
  console.error((error as Error).message);
  process.exit(1);
}

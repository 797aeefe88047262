/** The body of tools/test: the scenarios in two labs side by side, and the unit tests before the first. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { relative } from "node:path";
import { createInterface } from "node:readline";
import type { Release } from "./place.js";
import { schedule } from "./schedule.js";

/** A line of mocha's json-stream reporter. */
type Report = [event: string, test: { fullTitle: string; file?: string; err?: string; stack?: string }];

const REPORTER = ["--reporter", "json-stream", "--forbid-only"];
const failures: string[] = [];
let passed = 0;

function findFiles(folder: string, words: string[]): string[] {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).map((name) => `${folder}/${name}`);
  const chosen = (file: string) => words.length === 0 || words.some((word) => file.includes(relative(".", word)));
  return files.filter((file) => file.endsWith(".test.ts") && chosen(file)).sort();
}

function fail(title: string, detail = ""): void {
  failures.push(title);
  console.log(`FAILED ${title}\n${detail.replace(/^/gm, "    ")}`);
}

function parseReport(line: string): Report | undefined {
  return /^\["(start|pass|fail|end)",\{.*\}\]$/.test(line) ? (JSON.parse(line) as Report) : undefined;
}

/** Runs one mocha, and prints a line for each file. */
async function runMocha(label: string, command: string[], env: Record<string, string> = {}): Promise<void> {
  // The kernel ends the child if this process is killed.
  const child = spawn("setpriv", ["--pdeathsig", "KILL", ...command], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const closed = once(child, "close");
  let current = { file: "", passed: 0, failed: 0, began: performance.now(), latest: performance.now() };
  let [ended, failed] = [false, false];

  function turnTo(file: string): void {
    if (file === current.file) return;
    const seconds = ((current.latest - current.began) / 1000).toFixed(1).padStart(6);
    const verdict = `${current.passed} ok${current.failed > 0 ? `, ${current.failed} FAILED` : ""}`;
    if (current.file) console.log(`${label.padEnd(5)} ${seconds} s  ${relative(".", current.file)}: ${verdict}`);
    current = { file, passed: 0, failed: 0, began: current.latest, latest: current.latest };
  }

  for await (const line of createInterface(child.stdout)) {
    const report = parseReport(line);
    if (!report) {
      console.log(line);
      continue;
    }
    const [event, test] = report;
    ended ||= event === "end";
    if (event !== "pass" && event !== "fail") continue;
    turnTo(test.file ?? current.file);
    current.latest = performance.now();
    if (event === "pass") {
      current.passed++;
      passed++;
    } else {
      current.failed++;
      failed = true;
      fail(`[${label}] ${test.fullTitle}`, test.stack ?? test.err);
    }
  }
  turnTo("");
  const [code, signal] = (await closed) as [number | null, string | null];
  if (!ended || (code !== 0 && !failed)) fail(`[${label}] mocha ended with ${code ?? signal}`, command.join(" "));
}

const words = process.argv.slice(2);
const [units, scenarios] = [findFiles("test/unit", words), findFiles("test/scenarios", words)];
const unmatched = words.filter((word) => findFiles("test", [word]).length === 0);
if (unmatched.length > 0) {
  console.error(`No test file matches: ${unmatched.join(" ")}`);
  process.exit(2);
}

await Promise.all(
  schedule(scenarios, process.env.HOLDFAST_LAB_RELEASE as Release | undefined).map(async (lane, index) => {
    if (index === 0 && units.length > 0) await runMocha("unit", ["node_modules/.bin/mocha", ...REPORTER, ...units]);
    for (const { release, files } of lane) {
      await runMocha(release, ["tools/lab", "mocha", ...REPORTER, ...files], { HOLDFAST_LAB_RELEASE: release });
    }
  }),
);

for (const title of failures) console.log(`FAILED ${title}`);
console.log(`On Node.js ${process.version}:\n${passed} passed, ${failures.length} failed`);
process.exitCode = failures.length === 0 && passed > 0 ? 0 : 1;

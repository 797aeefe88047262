import { closeSync, fstatSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "chai";

const MODULE = new URL("../../../src/service/log.ts", import.meta.url).href;
const TIME = /^\d{4}-\d\d-\d\dT[\d:.]+Z /;

describe("the log", () => {
  let folder: string;
  beforeEach(() => (folder = mkdtempSync(join(tmpdir(), "holdfast-log-"))));
  afterEach(() => rmSync(folder, { recursive: true }));

  const lines = (name: string) => readFileSync(join(folder, name), "utf8").split("\n").slice(0, -1);
  const untimed = (name: string) => lines(name).map((line) => (TIME.test(line) ? line.replace(TIME, "") : `? ${line}`));

  /** Runs the script in a process that is killed right after it, with standard error in the file `stderr`. */
  function run(script: string, { journal = false } = {}) {
    const stderr = openSync(join(folder, "stderr"), "w");
    const { dev, ino } = fstatSync(stderr, { bigint: true });
    const program = `import { createLog } from "${MODULE}"; import { mkdirSync, renameSync, rmSync } from "node:fs";
      process.chdir(${JSON.stringify(folder)}); ${script}; process.kill(process.pid, "SIGKILL");`;
    const { signal } = spawnSync(process.execPath, ["--import=tsx", "--input-type=module", "--eval", program], {
      stdio: ["ignore", "ignore", stderr],
      env: { ...process.env, JOURNAL_STREAM: journal ? `${dev}:${ino}` : "1:1" },
    });
    closeSync(stderr);
    expect(signal, lines("stderr").join("\n")).to.equal("SIGKILL");
  }

  it("loses no line when the process is killed", () => {
    run(`const log = createLog({ file: "log" }); for (let n = 0; n < 1000; n++) log.info("line " + n)`);
    const expected = Array.from({ length: 1000 }, (_, n) => `INFO line ${n}`);
    expect(untimed("stderr")).to.deep.equal(expected);
    expect(untimed("log")).to.deep.equal(expected);
  });

  it("gives the journal a priority and no time, and lets no text forge a line", () => {
    run(String.raw`const log = createLog({}); log.warn("a\n<3>b\x1b[2J\u2028 %s"); log.error("c")`, { journal: true });
    expect(lines("stderr")).to.deep.equal([String.raw`<4>a\n<3>b\u001b[2J\u2028 %s`, "<3>c"]);
  });

  it("writes JSON that gives the message back", () => {
    run(String.raw`createLog({ json: true }).info('"a"\n\x85')`);
    expect(lines("stderr").map((line) => JSON.parse(line))[0]).to.include({ level: "info", message: '"a"\n\x85' });
  });

  it("takes a new level and reopens a rotated file", () => {
    run(`const log = createLog({ file: "log" }); log.debug("hidden"); log.info("old"); renameSync("log", "log.1");
      log.reconfigure({ file: "log", debug: true }); log.debug("new")`);
    expect([untimed("log.1"), untimed("log")]).to.deep.equal([["INFO old"], ["DEBUG new"]]);
  });

  it("goes on without a file that cannot be opened or written, and says so once", () => {
    run(
      `const log = createLog({ file: "no/log" }); log.reconfigure({ file: "/dev/full" }); log.info("a"); log.info("b")`,
    );
    expect(untimed("stderr").map((line) => line.slice(0, 17))).to.deep.equal([
      "WARN Cannot open ",
      "INFO a",
      "WARN Cannot write",
      "INFO b",
    ]);
  });

  it("starts a new file when its own is deleted, or once its folder is there", () => {
    run(`const log = createLog({ file: "logs/log" }); log.info("a"); mkdirSync("logs"); log.info("b");
      rmSync("logs", { recursive: true }); log.info("c"); mkdirSync("logs"); log.info("d")`);
    expect(untimed("logs/log")).to.deep.equal(["INFO d"]);
    expect(
      untimed("stderr")
        .map((line) => line.slice(0, 6))
        .join(),
    ).to.equal("WARN C,INFO a,INFO b,INFO c,WARN C,INFO d");
  });

  it("neither waits nor hoards for a reader that has stalled, and tells it what it missed", async () => {
    const program = `import { createLog } from "${MODULE}"; const log = createLog({});
      for (let n = 0; n < 10000; n++) log.info("x".repeat(1000)); console.log(process.stderr.writableLength);`;
    const child = spawn(process.execPath, ["--import=tsx", "--input-type=module", "--eval", program]);
    const [held] = await once(child.stdout, "data");
    const read = (await text(child.stderr)).trim().split("\n");
    expect(Number(String(held))).to.be.below(2 * 2 ** 20);
    expect(read.at(-1)).to.contain(`has lost ${10000 - (read.length - 1)} lines`);
  });
});

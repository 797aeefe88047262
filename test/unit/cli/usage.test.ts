import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "chai";
import { CommanderError } from "commander";
import { questionOf } from "../../../src/cli/ask.js";
import { createProgram, withCommand } from "../../../src/cli/program.js";

const ROOT = resolve(import.meta.dirname, "../../..");
const ID = "3f2a9c1e-77b0-4c55-9d1a-0e6b8f4d2a10";

/** Parses as the program does, and runs nothing. */
function parse(line: string): { printed: string; code?: string } {
  const program = createProgram(() => {});
  let printed = "";
  const keep = (output: string) => void (printed += output);
  for (const command of [program, ...program.commands]) command.configureOutput({ writeOut: keep, writeErr: keep });
  for (const command of program.commands) command.action(() => {});
  try {
    program.parse(withCommand(line.split(" ")), { from: "user" });
    return { printed };
  } catch (error) {
    if (error instanceof CommanderError) return { printed, code: error.code };
    throw error;
  }
}

describe("the command line", () => {
  const manual = readFileSync(`${ROOT}/docs/commands.md`, "utf8");

  for (const command of createProgram(() => {}).commands.map((each) => each.name())) {
    it(`has examples for ${command} that parse, and a place in the manual`, () => {
      const examples = [...parse(`${command} --help`).printed.matchAll(/^ {2}holdfast (.*)/gm)];
      expect(examples).to.not.be.empty;
      for (const [, line] of examples) expect(parse(line!), line).to.deep.equal({ printed: "" });
      expect(manual).to.contain(`\n## ${command}\n`);
    });
  }

  for (const line of [
    "status --wait soon",
    "status --wait 9999999999",
    "status extra",
    "wait-port 3f2a9c1e",
    `wait-port ${ID} --timeout -1`,
    "trace a --to b --from c",
    "trace a --to b --tcp 65536",
    "trace a --to b --tcp 1 --udp 1",
    "--debug",
    "take-over --unit ../a",
    "check --unit a --config-file b",
  ])
    it(`refuses "${line}"`, () => expect(parse(line).printed).to.match(/^error: /));

  it("takes the Python agent's command line for run", () => {
    expect(withCommand(["--config-file=/a", "--log-file=/b"])[0]).to.equal("run");
    expect(withCommand([])).to.deep.equal([]);
  });

  it("runs the agent under that agent's name, whichever option comes first", () => {
    const under = (...args: string[]) => withCommand(args, "/opt/bin/neutron-openvswitch-agent");
    expect([under(), under("--debug"), under("--version"), under("status")]).to.deep.equal([
      ["run"],
      ["run", "--debug"],
      ["--version"],
      ["status"],
    ]);
  });

  it("makes a trace a ping unless told otherwise, and needs its other end", () => {
    expect(questionOf("a", { from: "b" })).to.include({ direction: "ingress", peer: "b", protocol: "icmp" });
    expect(questionOf("a", { to: "b", udp: 0 })).to.include({
      direction: "egress",
      protocol: "udp",
      destinationPort: 0,
    });
    expect(() => questionOf("a", {})).to.throw("--from");
    expect(() => questionOf("a", { to: "b", sourcePort: 1 })).to.throw("--source-port needs");
  });
});

describe("the program", () => {
  let folder: string;
  before(() => void (folder = mkdtempSync(join(tmpdir(), "holdfast-cli-"))));
  after(() => rmSync(folder, { recursive: true }));

  async function holdfast(...args: string[]) {
    const env = { ...process.env, RUNTIME_DIRECTORY: folder };
    const child = spawn(process.execPath, ["--import", "tsx", "src/cli/main.ts", ...args], { cwd: ROOT, env });
    const [stdout, stderr, [exitCode]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "exit"),
    ]);
    return { exitCode, stdout, stderr };
  }

  it("prints its version", async () => {
    const { version } = JSON.parse(readFileSync(`${ROOT}/package.json`, "utf8"));
    expect(await holdfast("--version")).to.deep.equal({ exitCode: 0, stdout: `${version}\n`, stderr: "" });
  });

  it("exits with 2 on a mistake in usage, and with 3 without an agent", async () => {
    const [usage, absent] = await Promise.all([holdfast("stat"), holdfast("status", "--json")]);
    expect([usage.exitCode, absent.exitCode]).to.deep.equal([2, 3]);
    expect(JSON.parse(absent.stdout).error).to.contain("not running");
  });

  it("tells a mistake in the configuration in one line", async () => {
    const file = join(folder, "wrong.ini");
    writeFileSync(file, "[DEFAULT]\ntransport_url = rabbit://a:b@127.0.0.1:1/\ndebug = perhaps\n");
    const { exitCode, stderr } = await holdfast("run", "--config-file", file);
    expect(exitCode).to.equal(2);
    expect(stderr).to.match(/^error: .*wrong\.ini:3: .*\n$/);
  });

  /** The packages that a module loads before it runs. */
  function packagesOf(file: string, seen = new Set<string>()): string[] {
    if (seen.has(file)) return [];
    seen.add(file);
    const imports = readFileSync(file, "utf8").matchAll(/^(?:import|export) (?!type )[^;]*? from "(?!node:)(.*)";/gm);
    return [...imports].flatMap(([, name]) =>
      name!.startsWith(".") ? packagesOf(resolve(dirname(file), name!.replace(/js$/, "ts")), seen) : name!,
    );
  }

  it("loads only two small packages to ask the agent, and prom-client only for metrics", () => {
    const loaded = (...files: string[]) => [...new Set(files.flatMap((file) => packagesOf(`${ROOT}/src/${file}.ts`)))];
    expect(loaded("cli/main", "cli/ask")).to.deep.equal(["commander", "split2"]);
    expect(loaded("cli/run")).to.include("amqplib").and.not.include("prom-client");
  });
});

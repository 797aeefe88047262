import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../../lab/index.js";

describe("the agent's process, with nothing around it", () => {
  lab.useLab();
  let machine: lab.Namespace, folder: string, agent: lab.Service;
  let count = 0;

  const holdfast = (...args: string[]) => machine.attempt("", ...lab.HOLDFAST, ...args);
  const configure = (text = "") =>
    writeFileSync(`${folder}/agent.ini`, `[DEFAULT]\ntransport_url = rabbit://guest:guest@127.0.0.1/\n${text}\n`);
  const status = async () => JSON.parse((await holdfast("status", "--json")).stdout);

  async function start(...nodeOptions: string[]): Promise<void> {
    const [node, main] = lab.HOLDFAST;
    agent = machine.service("agent", [node!, ...nodeOptions, main!, `--config-file=${folder}/agent.ini`]);
    await agent.start().waitLog(/Holding/);
  }

  beforeEach(async () => {
    machine = await lab.Namespace.create(`bare${++count}`);
    folder = lab.scratch(machine.name);
    Object.assign(machine.env, { RUNTIME_DIRECTORY: `${folder}/run`, OVS_RUNDIR: folder });
    await machine.run("ip link set lo up");
    configure();
  });
  afterEach(() => agent.kill());

  it("answers while it waits for OVSDB, keeps its socket from a second agent, and takes it along", async () => {
    await start();
    const second = await holdfast("run", "--config-file", `${folder}/agent.ini`);
    expect(second.exitCode).to.equal(1);
    expect(second.stderr).to.contain("Another holdfast is running");
    const answer = await status();
    expect(answer).to.include({ pid: agent.pid, live: true, phase: "holding" });
    expect(answer.reason).to.contain("no connection to ovsdb-server");
    expect(await agent.stop()).to.equal(0);
    expect(existsSync(`${folder}/run/status.sock`)).to.equal(false);
  });

  it("logs the stack of an unforeseen error, and exits with a code that systemd restarts on", async () => {
    await start("--import", `data:text/javascript,process.on("SIGUSR2", () => Promise.reject(new TypeError("odd")))`);
    agent.signal("SIGUSR2");
    expect(await agent.exited).to.equal(70);
    expect(agent.log()).to.match(/ERROR .*TypeError: odd\\n +at /);
  });

  it("reopens its log on SIGHUP, even if the configuration has become wrong", async () => {
    const file = `${folder}/agent.log`;
    configure(`log_file = ${file}`);
    await start();
    renameSync(file, `${file}.1`);
    configure("debug = perhaps");
    agent.signal("SIGHUP");
    await agent.until(
      "the new log",
      () => existsSync(file) && readFileSync(file, "utf8").includes("stay as they were"),
    );
    expect(await status()).to.include({ pid: agent.pid });
  });

  it("runs on while the address of its metrics is missing, and serves them once it is there", async () => {
    configure("[holdfast]\nmetrics_address = 192.0.2.250:9697");
    await start();
    await agent.waitLog(/Cannot serve metrics and health checks yet/);
    await machine.run("ip address add 192.0.2.250/32 dev lo");
    await agent.waitLog(/Serving metrics/);
    const ask = `fetch("http://192.0.2.250:9697/connectedz").then(async (r) => console.log(r.status, await r.text()))`;
    expect(await machine.run("node -e", ask)).to.equal("503 no broker, no server, no switch");
  });
});

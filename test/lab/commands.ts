/** The answers of holdfast's commands on a host. */
import { expect } from "chai";
import type { Plan } from "../../src/control/shapes.js";
import type { Trace } from "../../src/control/shapes.js";
import type { Host } from "./host.js";

export async function traceOn(host: Host, ...args: (string | number)[]): Promise<Trace> {
  const { stdout, stderr } = await host.holdfast("trace", ...args.map(String), "--json");
  const answer = JSON.parse(stdout) as Trace;
  expect(answer, stdout + stderr).to.have.property("verdict");
  return answer;
}

/** With the changes as lines, such as "add port NAME" and "+ FLOW". */
export async function planOn(host: Host): Promise<Plan & { changes: string[] }> {
  const { exitCode, stdout, stderr } = await host.holdfast("plan", "--config-file", host.configFile, "--json");
  expect(exitCode, stdout + stderr).to.equal(0);
  const plan = JSON.parse(stdout) as Plan;
  const changes = [
    ...plan.rows.map(({ action, kind, name, detail }) => `${action} ${kind} ${name} ${detail}`.trim()),
    ...plan.bridges.flatMap(({ add, remove }) => [...add.map((it) => `+ ${it}`), ...remove.map((it) => `- ${it}`)]),
  ];
  return { ...plan, changes };
}

// What a guest pays for the pipeline: between two guests of the host, and from one to a machine on its VLAN.
import * as lab from "../lab/index.js";
import { type Options, progress } from "./options.js";
import type { Column } from "./sheet.js";
import { saveFlows } from "./steps.js";

const BRIDGES = ["br-int", "br-provider"];
const CONNECTIONS = 1000;
/** One after another, so each waits for the switch's handling of its first packet. Prints the seconds. */
const CONNECTOR = `
import socket, sys, time
began = time.monotonic()
for _ in range(${CONNECTIONS}):
    with socket.create_connection((sys.argv[1], ${lab.OPEN_PORT}), 10) as connection:
        connection.send(b"?")
        connection.recv(1)
print(time.monotonic() - began)`;
export const IPERF_PORT = 5201;

async function megabits(from: lab.Machine, to: lab.Machine): Promise<number> {
  const listener = to.service("iperf", ["iperf3", "--server", "--one-off", "--forceflush"]).start();
  await listener.waitLog(/listening/);
  const report = JSON.parse(await from.run(`iperf3 --client ${to.ip} --port ${IPERF_PORT} --time 2 --json`));
  await listener.kill();
  return report.end.sum_received.bits_per_second / 1e6;
}

/** An agent's flows, and the column that their figures go to. */
export interface Pipeline {
  install: () => Promise<void>;
  add: Column;
}

/** Stops the agent, and keeps a copy of its flows and its iptables rules. */
export async function savePipeline(host: lab.Host, name: string, add: Column): Promise<Pipeline> {
  await host.agent.stop();
  const files = new Map<string, string>();
  for (const bridge of BRIDGES) files.set(bridge, await saveFlows(host, bridge, name));
  const rules = `${host.runDir}/${name}.iptables`;
  await host.sh(`iptables-save >${rules}`);
  const install = async () => {
    await host.run(`iptables-restore ${rules}`);
    for (const [bridge, file] of files) await host.ofctl(`--bundle replace-flows ${bridge} ${file}`);
  };
  return { install, add };
}

/** How many masks the kernel has tried so far. It needs a hash look-up for each. */
async function masksTried(host: lab.Host): Promise<number> {
  return Number(/masks: hit:(\d+)/.exec(await host.appctl("dpctl/show"))![1]);
}

async function measurePath(path: string, from: lab.Guest, to: lab.Machine, add: Column): Promise<void> {
  const { host } = from;
  await lab.waitAnswers(from, to);
  await host.appctl("revalidator/purge");
  await host.appctl("dpctl/flush-conntrack");
  const tried = host.datapath === "system" ? await masksTried(host) : undefined;
  const seconds = Number(await from.run("/usr/bin/python3 -IS -c", CONNECTOR, to.ip));
  add([`${path}: time for a new TCP connection`, "µs"], (seconds * 1e6) / CONNECTIONS);
  const cached = (await host.appctl("dpctl/dump-flows")).split("\n").filter((flow) => /\(0x0800\)/.test(flow));
  add([`${path}: datapath flows after ${CONNECTIONS} of them`], cached.length);
  // Each flow is weighed by the packets that it has seen.
  const count = (action: RegExp) =>
    cached.reduce((sum, flow) => sum + Number(/packets:(\d+)/.exec(flow)![1]) * (flow.match(action)?.length ?? 0), 0);
  add([`${path}: conntrack passes for each connection`], count(/\bct\(/g) / CONNECTIONS);
  add([`${path}: recirculations for each connection`], count(/\brecirc\(/g) / CONNECTIONS);
  add([`${path}: frames sent out for each connection`], count(/(?<=actions:|,)\d+(?=,|$)/g) / CONNECTIONS);
  if (tried !== undefined)
    add([`${path}: masks tried for each connection`], ((await masksTried(host)) - tried) / CONNECTIONS);
  add([`${path}: time for a gigabit of one TCP stream`, "ms"], 1e6 / (await megabits(from, to)));
}

/** The pipelines take turns, because the machine's speed drifts by more than they differ. */
export async function measureForwarding(
  from: lab.Guest,
  targets: Record<string, lab.Machine>,
  pipelines: readonly Pipeline[],
  { runs }: Options,
): Promise<void> {
  for (let run = 1; run <= 3 * runs; run++) {
    progress(`forwarding, run ${run}`);
    for (const { install, add } of pipelines) {
      await install();
      for (const [path, to] of Object.entries(targets)) await measurePath(path, from, to, add);
    }
  }
}

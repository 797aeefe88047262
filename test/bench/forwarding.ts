// What a guest pays for the pipeline: between two guests of the host, and from one to a machine on its VLAN.
import * as lab from "../lab/index.js";
import { type Options, progress } from "./options.js";
import type { Column } from "./sheet.js";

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

export async function measureForwarding(
  from: lab.Guest,
  targets: Record<string, lab.Machine>,
  add: Column,
  { runs }: Options,
): Promise<void> {
  for (const [path, to] of Object.entries(targets)) {
    progress(`forwarding ${path}`);
    await lab.waitAnswers(from, to);
    for (let run = 0; run < 3 * runs; run++) {
      await from.host.appctl("revalidator/purge");
      await from.host.appctl("dpctl/flush-conntrack");
      const seconds = Number(await from.run("/usr/bin/python3 -IS -c", CONNECTOR, to.ip));
      add([`${path}: time for a new TCP connection`, "µs"], (seconds * 1e6) / CONNECTIONS);
      const cached = (await from.host.appctl("dpctl/dump-flows")).split("\n").filter((flow) => /\(0x0800\)/.test(flow));
      add([`${path}: datapath flows after ${CONNECTIONS} of them`], cached.length);
      // A flow that sends packets through conntrack, weighed by the packets that it has seen.
      const packets = (flows: string[]) => flows.reduce((sum, flow) => sum + Number(/packets:(\d+)/.exec(flow)![1]), 0);
      const passes = packets(cached.flatMap((flow) => flow.match(/\bct\(/g)?.map(() => flow) ?? []));
      add([`${path}: conntrack passes for each connection`], passes / CONNECTIONS);
      add([`${path}: time for a gigabit of one TCP stream`, "ms"], 1e6 / (await megabits(from, to)));
    }
  }
}

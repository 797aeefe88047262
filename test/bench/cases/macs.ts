// What one tenant's MAC addresses cost another tenant of the same host.
import { ANY_LEARNED } from "../../../src/ovs/openflow/actions.js";
import * as lab from "../../lab/index.js";
import { type Options, progress } from "../options.js";
import { type Column, median, Sheet } from "../sheet.js";

const PER_SECOND = 500;
const SPELL_SECONDS = 10;
const OPEN = { fields: { port_security_enabled: false } };
/** Prints the milliseconds of each round trip. A datagram that is lost counts as a second. */
const PINGER = `
import socket, sys, time
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as peer:
    peer.connect((sys.argv[1], ${lab.OPEN_PORT}))
    peer.settimeout(1)
    end = time.monotonic() + float(sys.argv[2])
    while (began := time.monotonic()) < end:
        question = str(began).encode()
        peer.send(question)
        try:
            while peer.recv(64) != question: pass
        except TimeoutError: pass
        print((time.monotonic() - began) * 1000)
        time.sleep(0.02)`;

function macOf(number: number): string {
  return `0200${number.toString(16).padStart(8, "0")}`.replace(/..(?!$)/g, "$&:");
}

export async function measureMacs(options: lab.HostOptions, add: Column): Promise<void> {
  const host = await lab.cloud.host(options);
  const [noisy, quiet] = [await lab.cloud.network("vlan"), await lab.cloud.network("vlan")];
  const groups = [await lab.cloud.group(lab.OPEN_RULES)];
  const [client, server, ...senders] = await Promise.all([
    host.guest(quiet, { groups }),
    host.guest(quiet, { groups }),
    host.guest(noisy, OPEN),
    host.guest(noisy, OPEN),
  ]);
  await lab.waitAnswers(client, server);
  const wires = await Promise.all(senders.map((sender) => lab.Capture.start(sender)));

  async function spell(name: string, seconds: number, send?: (number: number) => void): Promise<void> {
    progress(name);
    const services = { "ovs-vswitchd": host.vswitchd, "the agent": host.agent };
    const before = Object.values(services).map((service) => service.usage().cpuSeconds);
    const began = performance.now();
    let sent = 0;
    const sender = setInterval(() => {
      for (; sent < ((performance.now() - began) * PER_SECOND) / 1000; sent++) send?.(sent);
    }, 2);
    const printed = await client
      .run("nice -n -15 /usr/bin/python3 -IS -c", PINGER, server.ip, String(seconds))
      .finally(() => clearInterval(sender));
    const trips = printed.split("\n").map(Number);
    add([`${name}: median round trip`, "ms"], median(trips));
    add([`${name}: 99th percentile`, "ms"], trips.toSorted((a, b) => a - b)[Math.floor(trips.length * 0.99)]!);
    Object.entries(services).forEach(([who, service], i) => {
      const share = (service.usage().cpuSeconds - before[i]!) / seconds;
      if (send) add([`${name}: share of a core for ${who}`, "%"], share * 100);
    });
  }

  const send = (wire: number, mac: number) => wires[wire]!.send(lab.buildFrame({ source: macOf(mac) }));
  await spell("No other traffic", 3);
  await spell("One MAC flaps", SPELL_SECONDS / 2, (number) => send(number % 2, 0));
  for (const turn of [1, 2]) {
    const first = turn << 16;
    await spell(`New MACs, to ${turn * SPELL_SECONDS} s`, SPELL_SECONDS, (number) => send(0, first + number));
  }
  add(["Learned flows on br-int"], await host.countFlows("br-int", ANY_LEARNED));
}

export async function macs({ python }: Options): Promise<Sheet> {
  const sheet = new Sheet(`Beside a tenant that sends ${PER_SECOND} broadcasts a second`);
  for (const agent of python ? (["python", "holdfast"] as const) : (["holdfast"] as const)) {
    progress(`making a host with ${agent}`);
    const tidy = lab.checkpoint();
    await measureMacs({ agent }, sheet.column(agent === "python" ? "Python agent" : agent));
    await tidy();
  }
  return sheet;
}

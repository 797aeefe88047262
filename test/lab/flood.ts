/** More traffic than a limit allows, and a count of what gets through. */
import { expect } from "chai";
import type { Machine } from "./machine.js";
import { waitFor } from "./wait.js";

/** Nothing listens there, so the target's kernel counts each datagram as one for no port. */
export const FLOOD_PORT = 7002;
export const FLOOD_RULES = [{ protocol: "udp", port_range_min: FLOOD_PORT, port_range_max: FLOOD_PORT }];
const HEADERS = 42;
/** /proc/uptime counts in hundredths, and a datagram may wait in the switch while the machine is busy. */
const SLACK_SECONDS = 0.25;

const SENDER = `
import socket, sys, time
address, port, size, rate = sys.argv[1], *map(int, sys.argv[2:])
out, began, sent = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), time.monotonic(), 0
out.setblocking(False)
while True:
    while sent < (time.monotonic() - began) * rate:
        sent += 1
        try: out.sendto(bytes(size), (address, port))
        except OSError: pass
    time.sleep(0.005)`;

export interface Load {
  /** Of a whole frame. */
  bytes: number;
  perSecond: number;
}

export interface Passage {
  seconds: number;
  offered: number;
  arrived: number;
}

/** A limit, in frames. */
export interface Allowance {
  perSecond: number;
  burst: number;
}

export async function udpCounter(machine: Machine, name: string): Promise<{ from: number; count: number; to: number }> {
  const lines = (await machine.run("cat /proc/uptime /proc/net/snmp /proc/uptime")).split("\n");
  const [names, values] = lines.filter((line) => line.startsWith("Udp:")).map((line) => line.split(" "));
  return { from: parseFloat(lines[0]!), count: Number(values![names!.indexOf(name)]), to: parseFloat(lines.at(-1)!) };
}

/** Floods `to`, which no other flood may aim at, from before `action` until a second after it. */
export async function flood(from: Machine, to: Machine, load: Load, action?: () => Promise<unknown>): Promise<Passage> {
  const args = [to.ip, FLOOD_PORT, load.bytes - HEADERS, load.perSecond].map(String);
  const sender = from.service("flood", ["/usr/bin/python3", "-IS", "-c", SENDER, ...args]);
  await from.know(to);
  const sent = async () => (await udpCounter(from, "OutDatagrams")).count;
  const began = performance.now();
  const [first, known] = [await udpCounter(to, "NoPorts"), await sent()];
  sender.start();
  try {
    await sender.until("its first datagrams", async () => (await sent()) - known > load.perSecond / 10);
    await action?.();
    const soFar = await sent();
    // However slowly the sender started, it ends up having offered at least half of the load.
    const due = () =>
      Math.max(soFar + load.perSecond, known + load.perSecond * (1 + (performance.now() - began) / 2000));
    await sender.until("its load", async () => (await sent()) > due());
    await waitFor("a datagram to arrive", async () => (await udpCounter(to, "NoPorts")).count > first.count);
    const offered = (await sent()) - known;
    const last = await udpCounter(to, "NoPorts");
    return { seconds: last.to - first.from, offered, arrived: last.count - first.count };
  } finally {
    await sender.kill();
  }
}

export function kilobits(kbps: number, burstKb: number, { bytes }: Load): Allowance {
  return { perSecond: (kbps * 125) / bytes, burst: (burstKb * 125) / bytes + 1 };
}

function most({ seconds }: Passage, { perSecond, burst }: Allowance): number {
  return Math.ceil(perSecond * (seconds + SLACK_SECONDS) + burst);
}

export function expectLimited(passage: Passage, allowance: Allowance): void {
  const said = `${passage.arrived} of ${passage.offered} datagrams in ${passage.seconds.toFixed(2)} s`;
  expect(passage.offered, `the load (${said})`).to.be.above(most(passage, allowance));
  expect(passage.arrived, said).to.be.within(1, most(passage, allowance));
}

/** Waits until more gets through than this limit would allow. */
export async function waitUnlimited(from: Machine, to: Machine, load: Load, allowance: Allowance): Promise<void> {
  await waitFor("the limit to be lifted", async () => {
    const passage = await flood(from, to, load);
    return passage.arrived > most(passage, allowance);
  });
}

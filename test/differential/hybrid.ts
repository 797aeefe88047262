/** Compares holdfast with the iptables_hybrid driver. No trace can follow a packet through iptables, so all are sent. */
import { canBeSent, type Case, CaseMaker, greetings } from "./cases.js";
import { describe, remembering, Tally } from "./compare.js";
import { expectation } from "./differences.js";
import { FrameProbe } from "./frame-probe.js";
import { isIcmp, SCTP } from "./packet.js";
import { Random } from "./random.js";
import { UNMATCHED_PORTS } from "./rules.js";
import type { Twins } from "./twins.js";
import type { Extra, World } from "./world.js";

const [GRE, AH] = [47, 51];

/** The driver checks no IPv6 source of a port that has no IPv6 address. */
export const ipv4Only: Extra = {
  async beforePorts({ stations }) {
    const station = stations.findLast(({ kind, groups }) => kind === "guest" && groups.length === 3)!;
    station.ips = station.ips.slice(0, 1);
  },
};

function isComparable({ packet, opening, from, to }: Case, world: World): boolean {
  const { protocol = 0 } = (opening?.packet ?? packet).ip ?? {};
  // These packets have no true header, so the kernel would not take one for the opening of a connection.
  if (opening && [SCTP, GRE, AH, ...UNMATCHED_PORTS].includes(protocol)) return false;
  // The kernel's conntrack takes an echo request with any code, and the userspace datapath's only with code 0.
  if (opening && isIcmp(opening.packet.ip!) && opening.packet.ip!.ports[1] !== 0) return false;
  // Open vSwitch cannot match the ports of these protocols, as docs/hybrid.md says.
  const rules = (to ? [from, to] : world.stations).flatMap(({ groups }) => groups.flatMap((group) => group.rules));
  return !UNMATCHED_PORTS.includes(protocol) || !rules.some((rule) => rule.protocol === protocol && rule.min);
}

/** The world must be plugged. */
export async function compareHybrid(twins: Twins, world: World, seed: number, count: number): Promise<Tally> {
  const probes = await Promise.all(twins.both.map((host) => FrameProbe.open(host, twins.guestsOf(host), world)));
  const [holdfast, python] = probes as [FrameProbe, FrameProbe];
  // Backwards, so that a MAC that two ports claim is last heard from its owner.
  for (const greeting of world.stations.toReversed().flatMap(greetings))
    await Promise.all(probes.map((probe) => probe.send(greeting)));
  const [cases, tally] = [new CaseMaker(new Random(seed), world, "hybrid"), new Tally()];
  while (tally.sent < count) {
    const sent = cases.next();
    if (!canBeSent(sent, world, "hybrid") || !isComparable(sent, world)) continue;
    // A refused packet leaves nothing in conntrack to reply to.
    if (sent.opening && (await holdfast.send(sent.opening)).length === 0) continue;
    const reference = remembering((asked) => python.send(asked));
    const [actual, expected] = await Promise.all([
      holdfast.send(sent),
      expectation(sent, reference, { world, mode: "hybrid" }),
    ]);
    tally.sent++;
    tally.count(sent.kinds, actual, expected.used);
    if (actual.join() !== expected.outputs.join())
      tally.faults.push(
        `Seed ${seed}: [${actual.join()}] instead of [${expected.outputs.join()}] for ${describe(sent)}`,
      );
  }
  return tally;
}

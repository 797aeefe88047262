/** Puts the same packets through both twins, and counts. */
import { canBeSent, type Case, CaseMaker, greetings } from "./cases.js";
import { type Ask, expectation } from "./differences.js";
import type { Outputs } from "./outputs.js";
import { packetFields } from "./packet.js";
import { Probe } from "./probe.js";
import { Random } from "./random.js";
import { RoutedCaseMaker } from "./routed-cases.js";
import type { Twins } from "./twins.js";
import type { World } from "./world.js";

const IN_FLIGHT = 32;
const EXPLAINED = 30;

export class Tally {
  traced = 0;
  sent = 0;
  readonly kinds = new Map<string, { allowed: number; dropped: number }>();
  /** How many packets each chosen difference has decided. */
  readonly differences = new Map<string, number>();
  /** One line for each packet that holdfast got wrong. */
  readonly faults: string[] = [];
  /** By kind of packet, both traces of its first fault. */
  readonly explanations = new Map<string, string>();

  count(kinds: readonly string[], outputs: Outputs, differences: Iterable<string>): void {
    for (const kind of kinds) {
      const counts = this.kinds.get(kind) ?? { allowed: 0, dropped: 0 };
      counts[outputs.length > 0 ? "allowed" : "dropped"]++;
      this.kinds.set(kind, counts);
    }
    for (const name of differences) this.differences.set(name, (this.differences.get(name) ?? 0) + 1);
  }

  /** With every fault. */
  get report(): string {
    return [String(this), ...this.faults, ...this.explanations.values()].join("\n");
  }

  toString(): string {
    const row = (name: string, ...cells: unknown[]) => name.padEnd(60) + cells.map((n) => `${n}`.padStart(9)).join("");
    return [
      row("Kind", "allowed", "dropped"),
      ...[...this.kinds].map(([kind, { allowed, dropped }]) => row(kind, allowed, dropped)).sort(),
      row("Chosen difference", "packets"),
      ...[...this.differences].map(([name, packets]) => row(name, packets)).sort(),
      `${this.traced} packets traced and ${this.sent} sent: ${this.faults.length} went wrong`,
    ].join("\n");
  }
}

export interface Round {
  seed: number;
  traced: number;
  /** How many more go through the datapath as real frames. */
  sent: number;
}

export function describe({ kinds, from, to, state, packet, opening }: Case): string {
  const origin = opening ? `, opened by ${packetFields(opening.packet).join()}` : "";
  return `${kinds[0]}, ${from.kind} to ${to?.kind ?? "nobody"} on ${from.network.type}, ${state}: ${packetFields(packet).join()}${origin}`;
}

/** The differences ask about one packet many times. */
export function remembering(ask: Ask): Ask {
  const answers = new Map<Case, Promise<Outputs>>();
  return (sent) => answers.get(sent) ?? answers.set(sent, ask(sent)).get(sent)!;
}

/** The world must be plugged. */
export async function compare(twins: Twins, world: World, round: Round, tally = new Tally()): Promise<Tally> {
  const { mode, dvrMacs } = twins;
  const probes = await Promise.all(twins.both.map((host) => Probe.open(host, world, twins.peer.localIp)));
  const [holdfast, python] = probes as [Probe, Probe];

  async function judge(sent: Case, how: "trace" | "send"): Promise<void> {
    const reference = remembering((asked) => python[how](asked));
    const [actual, expected] = await Promise.all([
      holdfast[how](sent),
      expectation(sent, reference, { world, mode, dvrMacs }),
    ]);
    const kinds = how === "trace" ? sent.kinds : [`real frames, ${sent.state}`];
    tally.count(
      kinds.map((kind) => `${mode}: ${kind}`),
      actual,
      expected.used,
    );
    if (actual.join() === expected.outputs.join()) return;
    const outcome = `[${actual.join()}] instead of [${expected.outputs.join()}]`;
    const fault = `Seed ${round.seed}, ${mode}, ${how}: ${outcome} for ${describe(sent)}`;
    tally.faults.push(fault);
    const kind = sent.kinds.slice(0, 2).join();
    if (tally.explanations.has(kind) || tally.explanations.size >= EXPLAINED) return;
    const traces = await Promise.all(probes.map((probe) => probe.explain(sent)));
    tally.explanations.set(kind, [fault, ...traces].join("\n\n"));
  }

  try {
    // Backwards, so that a MAC that two ports claim is last heard from its owner.
    for (const greeting of world.stations.toReversed().flatMap(greetings)) {
      await Promise.all(probes.map((probe) => probe.explain(greeting, "--generate")));
    }
    const random = new Random(round.seed);
    const plain = new CaseMaker(random, world, mode);
    const cases = dvrMacs ? new RoutedCaseMaker(random, world, plain, dvrMacs) : plain;
    let left = round.traced;
    const traceSome = async (): Promise<void> => {
      for (; left-- > 0; tally.traced++) await judge(cases.next(), "trace");
    };
    await Promise.all(Array.from({ length: IN_FLIGHT }, traceSome));
    for (left = round.sent; left > 0;) {
      const sent = cases.next();
      if (!canBeSent(sent, world, mode)) continue;
      // A refused packet leaves nothing in conntrack to reply to.
      if (sent.opening && (await holdfast.trace(sent.opening)).length === 0) continue;
      await judge(sent, "send");
      left--;
      tally.sent++;
    }
    return tally;
  } finally {
    for (const probe of probes) probe.close();
  }
}

import * as lab from "../lab/index.js";
import type { Site, Stage } from "./stage.js";

const ROUND_SECONDS = 0.2;

export interface Expectation {
  /** The change that has just been made. */
  what: string;
  /** The host that must carry it out. */
  site: Site;
  pair: lab.Pair;
  /** By UDP port: whether the second of the pair must now answer the first. */
  answered: Record<number, boolean>;
  /** How many times slower than usual the server has been made. The host learns of the change that much later. */
  slowdown?: number;
}

/** Probes until a change has taken effect, and records for how long the host said "in sync" before it had. */
export async function waitVerdict(
  stage: Stage,
  { what, site, pair, answered, slowdown = 1 }: Expectation,
): Promise<void> {
  const { host, phases, guests } = site;
  const ask = ([from, to]: lab.Pair, port: number) => lab.answers(from, to, { port, seconds: ROUND_SECONDS });
  let wrongMs = 0;
  const isRight = async (): Promise<boolean> => {
    const [sentAt, began] = [Date.now(), performance.now()];
    const probes = Object.entries(answered).map(async ([port, wanted]) => (await ask(pair, +port)) === wanted);
    // Silence is a verdict only if a datagram that was sent later has come back through the same switch.
    const control = ask([stage.after(site).guests[0]!, guests[0]!], lab.OPEN_PORT);
    const [flowing, ...right] = await Promise.all([control, ...probes]);
    if (!flowing) return false;
    if (right.every(Boolean)) return true;
    await lab.sleep(Math.max(0, ROUND_SECONDS * 1000 - (performance.now() - began)));
    if (phases.saidInSync(sentAt)) wrongMs += ROUND_SECONDS * 1000;
    return false;
  };
  await host.agent.until(`"${what}" to take effect`, isRight, { everyMs: 0 }).catch((error: unknown) => {
    throw new Error(`${(error as Error).message}\n${host.name} says ${phases.said}`, { cause: error });
  });
  stage.honesty.record(
    "change",
    `${host.name}, ${what}, until ${new Date().toISOString().slice(11)}`,
    wrongMs / slowdown,
  );
}

import * as lab from "../lab/index.js";
import { Churn } from "./churn.js";
import { FAULTS, type Fault } from "./faults.js";
import { Stage, type Dice } from "./stage.js";

export interface Plan {
  seed: number;
  /** Whether to go on after this many faults. */
  more(faults: number): boolean;
  onFault?(count: number, name: string): void;
}

/** Each kind once, in a random order, and then by weight. */
function* draws(dice: Dice): Generator<Fault, never> {
  for (const rest = [...FAULTS]; rest.length > 0;) yield rest.splice(dice.below(rest.length), 1)[0]!;
  const bag = FAULTS.flatMap((fault) => Array<Fault>(fault.weight * 5).fill(fault));
  for (;;) yield dice.pick(bag);
}

/** What a new run of the agent, which knows only what the server and the rows say, would do differently. */
async function differenceFromFresh(host: lab.Host): Promise<string[]> {
  const before = await host.allFlows({ cookies: false });
  await host.restartAgent();
  await lab.waitInSync(host);
  const fresh = await host.allFlows({ cookies: false });
  const only = (sign: string, these: string[], those: string[]) =>
    these.filter((flow) => !those.includes(flow)).map((flow) => `${host.name} ${sign} ${flow}`);
  return [...only("had", before, fresh), ...only("lacked", fresh, before)];
}

/** An unforeseen error ends an agent, and nothing here starts one again unless a fault has killed it. */
function expectRunning({ sites }: Stage): void {
  const dead = sites.find(({ host }) => !host.agent.running)?.host;
  if (dead) throw new Error(`The agent on ${dead.name} exited:\n${dead.agent.log().slice(-2000)}`);
}

async function waitQuiet({ sites }: Stage): Promise<void> {
  const snapshot = async () => JSON.stringify(await Promise.all(sites.map(({ host }) => host.allFlows())));
  await lab.waitFor("the hosts to settle", async () => {
    const before = await snapshot();
    for (const { host } of sites) await lab.waitInSync(host);
    await lab.sleep(2000);
    return before === (await snapshot());
  });
}

/** Rejects, with the seed and the timeline, unless every promise held. */
export async function runChaos({ seed, more, onFault }: Plan) {
  const stage = await Stage.build(seed);
  const counts = new Map<string, number>();
  let faults = 0;
  try {
    const churn = await Churn.on(stage);
    stage.startTraffic();
    for (const fault of draws(stage.dice)) {
      if (!more(faults)) break;
      expectRunning(stage);
      const site = stage.dice.pick(stage.sites);
      stage.note(`${site.host.name}: ${fault.name}`);
      await fault.strike({ ...site, stage, change: () => churn.change() });
      counts.set(fault.name, (counts.get(fault.name) ?? 0) + 1);
      faults++;
      onFault?.(faults, fault.name);
    }
    stage.note("the faults are over");
    await churn.waitStatuses();
    await waitQuiet(stage);
    const differences = [];
    for (const { host } of stage.sites) differences.push(...(await differenceFromFresh(host)));
    const traffic = await stage.stopTraffic();
    const broken = [
      ...traffic.lost.map((loss) => `lost: ${loss}`),
      ...(traffic.leaked > 0 ? [`${traffic.leaked} forbidden datagrams got through`] : []),
      ...differences,
    ];
    if (broken.length > 0) throw new Error(broken.slice(0, 60).join("\n"));
    return { faults, counts, ...traffic };
  } catch (error) {
    throw new Error(`Seed ${seed}:\n${stage.timeline.join("\n")}\n${(error as Error).message}`, { cause: error });
  }
}

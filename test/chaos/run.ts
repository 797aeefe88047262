import { writeFileSync } from "node:fs";
import * as lab from "../lab/index.js";
import { findRows } from "../lab/rows.js";
import { Churn } from "./churn.js";
import { FAULTS, type Fault } from "./faults.js";
import type { FeatureMaker } from "./feature.js";
import { MACHINE_FAULTS } from "./machine.js";
import { Stage, type Dice } from "./stage.js";
import { Witnesses } from "./witnesses.js";

/** Each wait for a verdict lets the host recover, so most faults go without one and run into the next. */
const PROBED_ONE_IN = 6;

export interface Plan {
  seed: number;
  features: readonly FeatureMaker[];
  /** Draws only the kinds of fault whose names match. */
  only?: RegExp;
  /** Whether to go on after this many faults, when there are that many kinds. */
  more(faults: number, kinds: number): boolean;
  onFault?(count: number, name: string): void;
}

/** Each kind once, in a random order, and then by weight. */
function* draws(dice: Dice, kinds: readonly Fault[]): Generator<Fault, never> {
  for (const rest = [...kinds]; rest.length > 0;) yield dice.take(rest);
  const bag = kinds.flatMap((fault) => Array<Fault>(fault.weight * 5).fill(fault));
  for (;;) yield dice.pick(bag);
}

/** A host's flows and meters, and the rows that shape or sort its traffic. */
async function contentsOf(host: lab.Host): Promise<string[]> {
  const tables = Object.entries({
    Port: "name,tag,vlan_mode,qos",
    Interface: "name,ofport,ingress_policing_rate,ingress_policing_burst",
    QoS: "_uuid,queues,other_config",
    Queue: "_uuid,other_config",
  });
  const rows = await Promise.all(tables.map(([table, columns]) => findRows(host, table, columns)));
  const meters = (await host.ofctl("dump-meters br-int")).split(/(?=meter=)/).slice(1);
  return [
    ...(await host.allFlows({ cookies: false })),
    ...meters.map((meter) => meter.trim().replaceAll("\n", " ")),
    ...rows.flat().map((row) => JSON.stringify(row)),
  ];
}

/** What a new run of the agent, which knows only what the server and the rows say, would do differently. */
async function differenceFromFresh(host: lab.Host): Promise<string[]> {
  const before = await contentsOf(host);
  await host.restartAgent();
  await lab.waitInSync(host);
  const fresh = await contentsOf(host);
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
export async function runChaos({ seed, features: makers, only = /./, more, onFault }: Plan) {
  const stage = await Stage.build(seed, makers);
  const counts = new Map<string, number>();
  let faults = 0;
  try {
    stage.note("the hosts are up");
    const witnesses = await Witnesses.build(stage);
    const features = await Promise.all(makers.map((maker) => maker.build(stage)));
    stage.routes.push(...features.flatMap(({ routes = [] }) => routes));
    const kinds = [...FAULTS, ...MACHINE_FAULTS, ...features.flatMap(({ faults = [] }) => faults)].filter(({ name }) =>
      only.test(name),
    );
    if (kinds.length === 0) throw new Error(`No kind of fault matches ${only}`);
    const churn = await Churn.on(stage, features);
    const measurements = await Promise.all(features.flatMap((feature) => feature.measure?.() ?? []));
    await churn.waitStatuses();
    await stage.startTraffic();
    for (const fault of draws(stage.dice, kinds)) {
      if (!more(faults, kinds.length)) break;
      expectRunning(stage);
      const site = stage.dice.pick(stage.sites);
      stage.note(`${site.host.name}: ${fault.name}`);
      const change = () => (stage.dice.below(PROBED_ONE_IN) === 0 ? witnesses.change(site) : churn.change());
      const prove = (slowdown?: number) => witnesses.change(site).then(() => witnesses.confirm(slowdown));
      await fault.strike({ ...site, stage, change, prove });
      await witnesses.confirm();
      // Or the proxies would keep every copy of the big address group.
      for (const { host } of stage.sites) host.proxy.received.length = 0;
      counts.set(fault.name, (counts.get(fault.name) ?? 0) + 1);
      faults++;
      onFault?.(faults, fault.name);
    }
    stage.note("the faults are over");
    await churn.waitStatuses();
    await waitQuiet(stage);
    const differences = [];
    for (const { host } of stage.sites) differences.push(...(await differenceFromFresh(host)));
    await witnesses.confirmAll();
    const findings = measurements.map((finish) => finish());
    const traffic = await stage.stopTraffic();
    findings.unshift(stage.honesty.findings());
    const broken = [
      ...traffic.lost.map((loss) => `lost: ${loss}`),
      ...(traffic.leaked > 0 ? [`${traffic.leaked} forbidden datagrams got through`] : []),
      ...differences,
      ...findings.flatMap(({ broken }) => broken),
    ];
    if (broken.length > 0) throw new Error(broken.slice(0, 60).join("\n"));
    const summaries = findings.map(({ summary }) => summary);
    return { faults, kinds, counts, shown: witnesses.shown, summaries, ...traffic };
  } catch (error) {
    throw new Error(`Seed ${seed}:\n${stage.timeline.join("\n")}\n${(error as Error).message}`, { cause: error });
  } finally {
    writeFileSync(`${lab.LOGS}/chaos-timeline.txt`, stage.timeline.join("\n"));
  }
}

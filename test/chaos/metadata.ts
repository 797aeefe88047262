// Each host runs metadata_path. One guest there keeps asking for its metadata, while another comes, goes and changes.
import { randomUUID } from "node:crypto";
import * as lab from "../lab/index.js";
import { Nova } from "../scenarios/metadata/nova.js";
import { answersIn, instanceOn, ownAnswer, prepareForProxy, proxyPid } from "../scenarios/metadata/stage.js";
import { startAsking, waitServed } from "../scenarios/metadata/stage.js";
import { type Fault, type Scene, tampering } from "./faults.js";
import type { Changes, Feature, Findings } from "./feature.js";
import { type Site, type Stage, UNDER_WAY_MS } from "./stage.js";

interface Instances {
  site: Site;
  steady: lab.Guest;
  restless: lab.Guest;
  /** The times in which the host had no proxy. */
  gaps: { from: number; to: number }[];
}

let nova: Promise<Nova> | undefined;

export class Metadata implements Feature {
  static readonly config = { agent: { extensions: "metadata_path" } };
  readonly faults: Fault[] = [
    { name: "the metadata proxy is killed", weight: 2, strike: (scene) => this.killProxy(scene) },
    tampering("br-meta's flows are deleted", ({ host }) => host.ofctl("del-flows br-meta")),
    {
      name: "tap-meta is deleted",
      weight: 2,
      strike: (scene) =>
        scene.stage.excusing(scene, async () => {
          await scene.host.vsctl("del-port tap-meta");
          await scene.host.vsctl("--timeout=60 wait-until Interface tap-meta ofport>0");
        }),
    },
  ];

  private constructor(
    private readonly stage: Stage,
    private readonly all: readonly Instances[],
  ) {}

  static async prepare(host: lab.Host): Promise<void> {
    host.configure({ METADATA: (await (nova ??= Nova.start())).options });
    await prepareForProxy(host);
  }

  static async build(stage: Stage): Promise<Metadata> {
    const boot = async (site: Site): Promise<Instances> => {
      const [steady, restless] = await Promise.all(stage.networks.map((network) => instanceOn(site.host, network)));
      return { site, steady: steady!, restless: restless!, gaps: [] };
    };
    return new Metadata(stage, await Promise.all(stage.sites.map(boot)));
  }

  changes(): Changes {
    const any = () => this.stage.dice.pick(this.all).restless;
    return {
      "give a port to another instance": () => any().update({ device_id: randomUUID() }),
      "plug an instance again": (guest = any()) => guest.unplug().then(() => guest.plug()),
    };
  }

  async settled(): Promise<void> {
    for (const { steady, restless } of this.all) await Promise.all([steady, restless].map(waitServed));
  }

  async measure(): Promise<() => Findings> {
    await this.settled();
    const askers = this.all.map(({ steady }) => startAsking(steady, { pause: 0.1, seconds: 10, timed: true }));
    return () => {
      const requests = this.all.flatMap((instances, i) =>
        answersIn(askers[i]!.log()).map((answer) => ({ ...instances, ...answer, at: answer.at! })),
      );
      const failed = requests.filter(({ steady, status, body }) => status !== 200 || body !== ownAnswer(steady).body);
      // No damage excuses another guest's answer.
      const wrong = failed.filter(
        ({ site, gaps, status, at }) =>
          status === 200 || !(this.stage.isExcused([site], at) || gaps.some(({ from, to }) => from <= at && at <= to)),
      );
      return {
        summary:
          `Metadata: ${requests.length} requests, ${wrong.length} failed, and ${failed.length - wrong.length} more ` +
          "while a switch or a proxy was down or tampered with.",
        broken: [
          ...askers.flatMap(({ name, running }) => (running ? [] : `${name} has stopped asking for metadata`)),
          ...wrong.map(
            ({ site, status, body, at }) =>
              `metadata: ${new Date(at).toISOString().slice(11)} ${site.host.name} ${status} ${body}`,
          ),
        ],
      };
    };
  }

  private async killProxy({ host }: Scene): Promise<void> {
    const { steady, gaps } = this.all.find(({ site }) => site.host === host)!;
    await waitServed(steady);
    const [pid, from] = [proxyPid(host)!, Date.now() - UNDER_WAY_MS];
    process.kill(pid, "SIGKILL");
    await host.agent.until("a new proxy", () => ![pid, 0, undefined].includes(proxyPid(host)));
    gaps.push({ from, to: Date.now() });
  }
}

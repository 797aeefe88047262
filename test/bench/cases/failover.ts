// How long a host is without the server when its node of the broker cluster is killed.
import { startClusteredCloud } from "../../lab/clustered-cloud.js";
import * as lab from "../../lab/index.js";
import { type Options, progress } from "../options.js";
import { Sheet } from "../sheet.js";
import * as steps from "../steps.js";
import { makeTalkers } from "../workload.js";

export async function failover(options: Options): Promise<Sheet> {
  const nodes = await startClusteredCloud();
  const transport_url = `rabbit://${nodes.map(({ host, port }) => `guest:guest@${host}:${port}`).join()}/`;
  const host = await lab.cloud.host({ config: { DEFAULT: { transport_url } } });
  const { client, server } = await makeTalkers(host);
  await Promise.all([client.plug(), server.plug()]);
  await lab.cloud.waitStatus([client, server], "ACTIVE");

  const sheet = new Sheet("A cluster of three brokers");
  const add = sheet.column("holdfast");
  const logged = (pattern: RegExp) => [...host.agent.log().matchAll(pattern)];
  const sessions = () => logged(/answers through the broker at [\d.]+:(\d+)/g);
  const syncs = () => logged(/in sync/gi);
  for (let run = 1; run < 2 * options.runs; run++) {
    progress(`fail-over ${run}`);
    await steps.quiet([host], options);
    const victim = nodes.find(({ port }) => port === Number(sessions().at(-1)![1]))!;
    const oneMore = (list: () => unknown[], before = list().length) =>
      steps.timed(() => host.agent.until("its log line", () => list().length > before, { everyMs: 20 }));
    const [answered, synced] = await Promise.all([oneMore(sessions), oneMore(syncs), victim.kill()]);
    add(["From the kill until the server answers through another node", "s"], answered);
    add(["From the kill until the host is in sync", "s"], synced);
    await victim.start();
  }
  return sheet;
}

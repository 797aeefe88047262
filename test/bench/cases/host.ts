// One full host under each agent in turn.
import { HYBRID } from "../../lab/hybrid.js";
import * as lab from "../../lab/index.js";
import { measureFloor } from "../floor.js";
import { IPERF_PORT, measureForwarding, type Pipeline, savePipeline } from "../forwarding.js";
import { type Options, progress, withinLimit } from "../options.js";
import { type Column, Sheet } from "../sheet.js";
import * as steps from "../steps.js";
import { clear, countPorts, makeIdlePorts, makeTalkers, makeTenants } from "../workload.js";

export const hybrid = (options: Options): Promise<Sheet> => host(options, HYBRID);

export async function host(options: Options, config?: lab.Ini): Promise<Sheet> {
  progress(`making a host with ${options.ports} ports`);
  const host = await lab.cloud.host({ config });
  const ports = await makeIdlePorts(host, await makeTenants(), options.ports);
  const talkers = await makeTalkers(host);
  const { client, server, group, network } = talkers;
  const outside = await lab.Outside.on(network);
  await lab.cloud.rule(group, { protocol: "tcp", port_range_min: IPERF_PORT, port_range_max: IPERF_PORT });

  async function measure(agent: "holdfast" | "python", add: Column): Promise<void> {
    await clear(host);
    host.startAgent(agent);
    await host.agent.until("br-tun", async () => (await host.bridges()).includes("br-tun"));
    await Promise.all([client.plug(), server.plug()]);
    await lab.cloud.waitStatus([client, server], "ACTIVE");
    await steps.quiet([host], options);

    progress(`${agent}: plugging ${ports.length} ports`);
    const plugging = host.plugIdle(ports);
    const allActive = async () => (await countPorts("status != 'ACTIVE'")) === 0;
    const active = steps.timed(() => lab.waitFor("ACTIVE", allActive, { seconds: options.limit, everyMs: 500 }));
    // The Python agent writes no mark, so a plugger has to wait for ACTIVE.
    const marked =
      agent === "python" ? active : steps.timed(() => plugging.then(() => steps.waitMarked(host, ports, options)));
    add(["All plugged at once, until all are ACTIVE", "s"], await active);
    add(steps.MARKED, await marked);
    await steps.quiet([host], options);
    add(steps.FLOWS, await host.countFlows("br-int"));

    await steps.measureChanges(talkers, add, options);
    await steps.measureRestarts(host, add, options);
  }

  const sheet = new Sheet(`A ${config ? "hybrid " : ""}host with ${options.ports} ports`);
  const python = options.python && sheet.column("Python agent");
  const holdfast = sheet.column("holdfast");
  await measure("holdfast", holdfast);
  const floor = sheet.column("Floor");
  for (const { seconds, serverSeconds } of await measureFloor(host, options)) {
    floor(steps.RESTART, seconds);
    floor(steps.RESTART_SERVER, serverSeconds);
  }
  const pipelines: Pipeline[] = [];
  if (python) {
    await withinLimit(async () => {
      await measure("python", python);
      pipelines.push(await savePipeline(host, "python", python));
    });
    sheet.ratios.push({ title: "Times less", of: "Python agent", to: "holdfast" });
  }
  sheet.ratios.push({ title: "Over the floor", of: "holdfast", to: "Floor" });

  // A take-over keeps the local VLANs and the ofports, so that either agent's flows fit the host.
  await host.restartAgent({ agent: "holdfast", wait: false });
  await lab.waitInSync(host);
  pipelines.push(await savePipeline(host, "holdfast", holdfast));
  await steps.quiet([host], options);
  await measureForwarding(client, { "Guest to guest": server, "Guest to VLAN": outside }, pipelines, options);
  return sheet;
}

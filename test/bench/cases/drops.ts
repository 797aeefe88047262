// What counting and sampling dropped packets costs: the agent under a flood, and the guests that forward beside it.
import type { Drops } from "../../../src/control/shapes.js";
import { udpCounter } from "../../lab/flood.js";
import * as lab from "../../lab/index.js";
import { IPERF_PORT, measureForwarding, type Pipeline, savePipeline } from "../forwarding.js";
import { type Options, progress } from "../options.js";
import { type Column, Sheet } from "../sheet.js";
import * as steps from "../steps.js";
import { makeIdlePorts, makeTalkers, makeTenants, type Talkers } from "../workload.js";

const [PACKETS, PER_SECOND] = [100_000, 10_000];
const FLOODER = `
import socket, sys, time
out, began = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), time.monotonic()
for sent in range(${PACKETS}):
    out.sendto(bytes(64), (sys.argv[1], ${lab.CLOSED_PORT}))
    if sent % 20 == 0: time.sleep(max(began + sent / ${PER_SECOND} - time.monotonic(), 0))`;

async function measureFlood({ client, server }: Talkers, add: Column): Promise<void> {
  const { host } = client;
  const counted = async () => {
    const { drops } = JSON.parse((await host.holdfast("drops", server.id, "--json")).stdout) as { drops: Drops[] };
    return drops[0]?.packets ?? 0;
  };
  const [known, sent] = [await counted(), (await udpCounter(client, "OutDatagrams")).count];
  const services = { "the agent": host.agent, "ovs-vswitchd": host.vswitchd };
  const [before, began] = [Object.values(services).map((each) => each.usage().cpuSeconds), performance.now()];
  await client.run("/usr/bin/python3 -IS -c", FLOODER, server.ip);
  const seconds = (performance.now() - began) / 1000;
  Object.entries(services).forEach(([who, service], i) =>
    add([`Flood: share of a core for ${who}`, "%"], (100 * (service.usage().cpuSeconds - before[i]!)) / seconds),
  );
  await host.appctl("revalidator/wait");
  await host.appctl("revalidator/wait");
  add(["Flood: packets sent"], (await udpCounter(client, "OutDatagrams")).count - sent);
  add(["Flood: packets counted"], (await counted()) - known);
}

export async function drops(options: Options): Promise<Sheet> {
  progress(`making a host with ${options.ports} ports`);
  const host = await lab.cloud.host();
  const [ports, talkers] = [await makeIdlePorts(host, await makeTenants(), options.ports), await makeTalkers(host)];
  const { client, server, group } = talkers;
  await lab.cloud.rule(group, { protocol: "tcp", port_range_min: IPERF_PORT, port_range_max: IPERF_PORT });
  await Promise.all([client.plug(), server.plug(), host.plugIdle(ports)]);
  await lab.cloud.waitStatus([client, server, ...ports], "ACTIVE", { seconds: options.limit });

  const sheet = new Sheet(`${PACKETS.toLocaleString("en")} dropped packets, on a host with ${options.ports} ports`);
  const pipelines: Pipeline[] = [];
  for (const samples of [false, true]) {
    const name = samples ? "With samples" : "Counts alone";
    progress(name);
    const add = sheet.column(name);
    host.configure({ holdfast: { drop_samples: samples } });
    await host.agent.stop();
    host.startAgent();
    await lab.waitInSync(host);
    await steps.quiet([host], options);
    add(steps.FLOWS, await host.countFlows("br-int"));
    for (let run = 0; run < options.runs; run++) await measureFlood(talkers, add);
    pipelines.push(await savePipeline(host, `samples-${samples}`, add));
  }
  await measureForwarding(client, { "Guest to guest": server }, pipelines, options);
  sheet.ratios.push({ title: "Times more", of: "With samples", to: "Counts alone" });
  return sheet;
}

// Forwarding alone, on a host with just the two guests that talk.
import * as lab from "../../lab/index.js";
import { KernelHost } from "../../lab/kernel-host.js";
import { IPERF_PORT, measureForwarding, type Pipeline, savePipeline } from "../forwarding.js";
import { type Options, progress } from "../options.js";
import { Sheet } from "../sheet.js";
import { makeTalkers, makeTenant } from "../workload.js";

const IPERF_RULE = { protocol: "tcp", port_range_min: IPERF_PORT, port_range_max: IPERF_PORT };

async function measure(datapath: string, join: (options: lab.HostOptions) => Promise<lab.Host>, options: Options) {
  progress(`making a host on the ${datapath} datapath`);
  const host = await join({ agent: options.python ? "python" : "holdfast" });
  const { client, server, network } = await makeTalkers(
    host,
    await makeTenant("vlan", [...lab.OPEN_RULES, IPERF_RULE]),
  );
  const outside = await lab.Outside.on(network);
  await Promise.all([client.plug(), server.plug()]);
  await lab.cloud.waitStatus([client, server], "ACTIVE");
  await lab.waitAnswers(client, server);

  const sheet = new Sheet(`Forwarding on the ${datapath} datapath`);
  const pipelines: Pipeline[] = [];
  if (options.python) {
    pipelines.push(await savePipeline(host, "python", sheet.column("Python agent")));
    sheet.ratios.push({ title: "Times less", of: "Python agent", to: "holdfast" });
    // A take-over keeps the local VLANs and the ofports, so that either agent's flows fit the host.
    host.startAgent("holdfast");
  }
  await lab.waitInSync(host);
  pipelines.push(await savePipeline(host, "holdfast", sheet.column("holdfast")));
  await measureForwarding(client, { "Guest to guest": server, "Guest to VLAN": outside }, pipelines, options);
  return sheet;
}

export const forwarding = (options: Options): Promise<Sheet> =>
  measure("userspace", (settings) => lab.cloud.host(settings), options);

export const kernel = (options: Options): Promise<Sheet> =>
  measure("kernel", (settings) => KernelHost.join(lab.cloud, settings), options);

// What is timed and counted, in the same way for either agent.
import { loadConfig } from "../../src/config/load.js";
import { openSession } from "../../src/messaging/session.js";
import { createApi } from "../../src/neutron/api.js";
import * as lab from "../lab/index.js";
import type { Workload } from "./workload.js";

export const MEASURES = {
  restart: ["Process start to stale cookies gone", "s"],
  restartServerCpu: ["neutron-server's processor time for that restart", "s"],
  plug: ["Plug to first packet", "s"],
  rule: ["New rule to first packet", "s"],
  allActive: ["All plugged at once, until all are ACTIVE", "s"],
  allInstalled: ["The same, until all are marked installed", "s"],
  flows: ["Flows on br-int", ""],
  memory: ["Memory, children included", "MiB"],
  idle: ["Share of a core when idle", "%"],
  connections: ["Time for a new connection and its answer", "ms"],
  datapathFlows: ["Datapath flows after 500 connections", ""],
  conntrackPasses: ["Conntrack actions among those flows", ""],
} as const;

export type Samples = Partial<Record<keyof typeof MEASURES, number[]>>;

export interface Limits {
  runs: number;
  /** For any one step. */
  seconds: number;
}

const CONNECTIONS = 500;
const IDLE_SECONDS = 10;

async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** Until the agent and the server together use under a tenth of a core for three seconds. */
async function quiet({ host }: Workload, seconds: number): Promise<void> {
  const busy = () => host.agent.usage().cpuSeconds + lab.cloud.server.service.usage().cpuSeconds;
  const isQuiet = async (before = busy()) => lab.sleep(3000).then(() => busy() - before < 0.3);
  await lab.waitFor("quiet", () => isQuiet(), { seconds, everyMs: 0 });
}

function firstAnswer({ client, server }: Workload, port: number, seconds: number): Promise<unknown> {
  return lab.waitFor("an answer", () => lab.answers(client, server, { port, seconds: 0.005 }), { seconds, everyMs: 0 });
}

/** A step that runs out of time throws, and `samples` keeps what was measured before it. */
export async function measure(
  work: Workload,
  agent: "holdfast" | "python",
  samples: Samples,
  { runs, seconds }: Limits,
  progress: (step: string) => void,
) {
  const { host, ports, group, client, server } = work;
  const add = (name: keyof Samples, value: number) => (samples[name] ??= []).push(value);
  host.startAgent(agent);
  await host.agent.until("br-tun", async () => (await host.bridges()).includes("br-tun"));
  await server.plug();
  await server.waitStatus("ACTIVE");
  await quiet(work, seconds);

  progress(`plugging ${ports.length} ports`);
  const marks = async () =>
    (await host.vsctl("--bare --columns=name find Interface external_ids:holdfast-installed=true")).split(/\s+/).length;
  const plugging = host.plugIdle(ports);
  const marking = () => lab.waitFor("the marks", async () => (await marks()) > ports.length, { seconds, everyMs: 100 });
  const noneDown = async () =>
    (await lab.cloud.list("ports", "status=DOWN&status=BUILD&fields=id&limit=2")).length === 1;
  await Promise.all([
    agent === "holdfast" && timed(() => plugging.then(marking)).then((time) => add("allInstalled", time)),
    timed(() => plugging.then(() => lab.waitFor("ACTIVE", noneDown, { seconds, everyMs: 1000 }))).then((time) =>
      add("allActive", time),
    ),
  ]);
  await quiet(work, seconds);
  add("flows", await host.countFlows("br-int"));
  const awake = host.agent.usage().cpuSeconds;
  await lab.sleep(IDLE_SECONDS * 1000);
  add("idle", ((host.agent.usage().cpuSeconds - awake) * 100) / IDLE_SECONDS);

  for (let run = 0; run < 2 * runs - 1; run++) {
    progress(`one plug and one rule, run ${run + 1}`);
    if (run > 0) await client.unplug().then(() => client.waitStatus("DOWN"));
    // Uneven, so that no polling interval is favoured.
    await lab.sleep(500 + 410 * run);
    await client.plug();
    add("plug", await timed(() => firstAnswer(work, lab.OPEN_PORT, seconds)));
    await client.waitStatus("ACTIVE");
    await lab.sleep(500 + 410 * run);
    const rule = await lab.cloud.rule(group, {
      protocol: "udp",
      port_range_min: lab.CLOSED_PORT,
      port_range_max: lab.CLOSED_PORT,
      remote_group_id: "self",
    });
    add("rule", await timed(() => firstAnswer(work, lab.CLOSED_PORT, seconds)));
    await lab.cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(client, server, { port: lab.CLOSED_PORT });
  }

  await quiet(work, seconds);
  for (let run = 0; run < runs; run++) {
    await host.appctl("revalidator/purge");
    const connect = async () => {
      for (let n = 0; n < CONNECTIONS; n++)
        if (!(await lab.answers(client, server, { seconds: 10 }))) throw new Error("A connection went unanswered");
    };
    add("connections", ((await timed(connect)) * 1000) / CONNECTIONS);
    const cached = (await host.appctl("dpctl/dump-flows"))
      .split("\n")
      .filter((flow) => flow.includes("eth_type(0x0800)"));
    add("datapathFlows", cached.length);
    add("conntrackPasses", cached.join().match(/\bct\(/g)?.length ?? 0);
  }

  for (let run = 0; run < runs; run++) {
    progress(`restart ${run + 1} of ${runs}`);
    const cookies = await host.cookies();
    await host.agent.stop();
    const before = lab.cloud.server.service.usage().cpuSeconds;
    host.startAgent();
    // br-int is swapped last by one agent and first by the other, so every bridge is watched.
    const onePerBridge = [...new Map(cookies.map((cookie) => [cookie.split(" ")[0], cookie])).values()];
    add(
      "restart",
      await timed(() =>
        host.agent.until("the old cookies to go", () => host.cookiesGone(onePerBridge), { seconds, everyMs: 50 }),
      ),
    );
    await quiet(work, seconds);
    add("restartServerCpu", lab.cloud.server.service.usage().cpuSeconds - before);
    add("memory", host.agent.usage().memoryMiB);
  }
}

/** What a restart needs whatever the agent: the ports, groups and members read once, and the flows written once. */
export async function measureFloor({ host, ports }: Workload, runs: number): Promise<Samples> {
  const { settings } = loadConfig({ files: [{ kind: "file", path: host.configFile }], env: {} });
  const session = await openSession(settings!.messaging, { ...console, debug() {} }, { guest: true });
  const api = createApi(host.name, (request, options) => session.call(request, options));
  const groups = [...new Set(ports.flatMap(({ security_groups }) => security_groups as string[]))];
  await host.agent.stop();
  await host.sh(`ovs-ofctl -O OpenFlow13 --no-stats --no-names dump-flows br-int >${host.runDir}/flows`);
  const floor = { restart: [] as number[], restartServerCpu: [] as number[] };
  for (let run = 0; run < runs; run++) {
    const before = lab.cloud.server.service.usage().cpuSeconds;
    const time = await timed(async () => {
      await api.pullObjects("Port", { id: ports.map(({ id }) => id) });
      await api.pullObjects("SecurityGroup", { id: groups });
      await api.listObjects("Port", { security_group_ids: groups });
      await host.ofctl(`--bundle add-flows br-int ${host.runDir}/flows`);
    });
    floor.restart.push(time);
    floor.restartServerCpu.push(lab.cloud.server.service.usage().cpuSeconds - before);
  }
  await session.close();
  return floor;
}

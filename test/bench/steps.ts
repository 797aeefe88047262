// What is timed and counted, in the same way for either agent.
import { Channel } from "../../src/ovs/openflow/channel.js";
import { countRequest, readCount } from "../../src/ovs/openflow/messages.js";
import * as lab from "../lab/index.js";
import { type Options, progress } from "./options.js";
import type { Column } from "./sheet.js";
import type { Talkers } from "./workload.js";

export const RESTART = ["Process start to stale cookies gone", "s"] as const;
export const RESTART_SERVER = ["neutron-server's processor time for that restart", "s"] as const;
export const MARKED = ["All plugged at once, until all are marked installed", "s"] as const;
export const PLUG = ["Plug to first packet", "s"] as const;
export const PLUG_AT_START = ["Process start to the first packet of a port plugged just before", "s"] as const;
export const RULE = ["New rule to first packet", "s"] as const;
export const FLOWS = ["Flows on br-int"] as const;
export const MEMORY = ["Memory, children included", "MiB"] as const;
const IDLE_SECONDS = 40;

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** Returns the path of a file that `ovs-ofctl` can install again. */
export async function saveFlows(host: lab.Host, bridge: string, name: string): Promise<string> {
  const file = `${host.runDir}/${name}-${bridge}.flows`;
  await host.sh(`ovs-ofctl -O OpenFlow13 --no-stats --no-names dump-flows ${bridge} >${file}`);
  return file;
}

export function serverSeconds(): number {
  return lab.cloud.server.service.usage().cpuSeconds;
}

/** Until the agents and the server together use under a tenth of a core for two seconds. */
export async function quiet(hosts: readonly lab.Host[], { limit }: Options): Promise<void> {
  const busy = () => serverSeconds() + Math.max(0, ...hosts.map(({ agent }) => agent.usage().cpuSeconds));
  const isQuiet = (before = busy()) => lab.sleep(2000).then(() => busy() - before < 0.2);
  await lab.waitFor("quiet", () => isQuiet(), { seconds: limit, everyMs: 0 });
}

/** Asks so seldom that the asking takes no more than a fifth of the time. */
async function poll(host: lab.Host, what: string, ask: () => Promise<boolean>, { limit }: Options): Promise<void> {
  const askGently = async (began = performance.now()) =>
    (await ask()) || lab.sleep(4 * (performance.now() - began), false);
  await host.agent.until(what, () => askGently(), { seconds: limit, everyMs: 10 });
}

export async function waitMarked(host: lab.Host, ports: readonly lab.Port[], options: Options): Promise<void> {
  const wanted = (port: lab.Port) => [
    "--",
    "wait-until",
    "Interface",
    lab.switchDeviceOf(port),
    "external_ids:holdfast-installed=true",
  ];
  // ovs-vsctl checks each condition at each change, so it first waits for the port that was plugged last.
  for (const some of [ports.slice(-1), ports])
    await host.run(`ovs-vsctl --timeout=${options.limit}`, ...some.flatMap(wanted));
}

/** Stops the agent, and returns what starts it and waits until its predecessor's flows are gone from every bridge. */
export async function prepareRestart(host: lab.Host, options: Options): Promise<(agent?: lab.Agent) => Promise<void>> {
  await host.agent.stop();
  const cookies = (await host.cookies()).map((text) => text.split(" ") as [string, string]);
  return async (agent) => {
    host.startAgent(agent);
    for (const [bridge, cookie] of cookies) {
      // Not ovs-ofctl: a process for each question would slow what is measured.
      const open = () => Channel.open(host.runDir, bridge, options.limit * 1000);
      let channel = open();
      const gone = async (left = 1) => {
        // The switch hangs up when an agent changes the bridge's protocols.
        await channel
          .request(countRequest(BigInt(cookie)), (reply) => (left = readCount(reply)))
          .catch(() => (channel = open()));
        return left === 0;
      };
      await poll(host, "the old cookies to go", gone, options).finally(() => channel.close());
    }
  };
}

export async function measureRestarts(host: lab.Host, add: Column, options: Options, agent?: lab.Agent): Promise<void> {
  for (let run = 1; run <= options.runs; run++) {
    progress(`restart ${run} of ${options.runs}`);
    const restart = await prepareRestart(host, options);
    const before = serverSeconds();
    add(RESTART, await timed(() => restart(agent)));
    await quiet([host], options);
    add(RESTART_SERVER, serverSeconds() - before);
    add(MEMORY, host.agent.usage().memoryMiB);
  }
}

export async function measureIdle(host: lab.Host, add: Column): Promise<void> {
  const before = host.agent.usage().cpuSeconds;
  await lab.sleep(IDLE_SECONDS * 1000);
  add(["Share of a core when idle", "%"], ((host.agent.usage().cpuSeconds - before) * 100) / IDLE_SECONDS);
}

/** A datagram leaves every 2 ms, each on a new connection. Returns the seconds until the first answer. */
export function firstAnswer({ client, server }: Talkers, { limit }: Options, port = lab.OPEN_PORT): Promise<number> {
  let answered = false;
  const ask = () => {
    void lab.answers(client, server, { port, seconds: 0.25 }).then((answer) => (answered ||= answer));
    return answered;
  };
  return timed(() => lab.waitFor("an answer", ask, { seconds: limit, everyMs: 2 }));
}

export async function unplug({ client }: Talkers, { limit }: Options): Promise<void> {
  await client.unplug();
  await client.waitStatus("DOWN", { seconds: limit });
}

/** The client is plugged before and after. */
export async function measurePlugAtStart(talkers: Talkers, add: Column, options: Options): Promise<void> {
  const { client } = talkers;
  await unplug(talkers, options);
  await client.host.agent.stop();
  await client.plug();
  client.host.startAgent("holdfast");
  add(PLUG_AT_START, await firstAnswer(talkers, options));
  await client.waitStatus("ACTIVE", { seconds: options.limit });
  await quiet([client.host], options);
}

/** From the return of ovs-vsctl, and from the API's reply. The client is plugged before and after. */
export async function measureChanges(talkers: Talkers, add: Column, options: Options): Promise<void> {
  const { client, server, group } = talkers;
  const opening = { protocol: "udp", port_range_min: lab.CLOSED_PORT, port_range_max: lab.CLOSED_PORT };
  for (let run = 1; run < 2 * options.runs; run++) {
    progress(`one plug and one rule, run ${run}`);
    await unplug(talkers, options);
    // Uneven, so that no polling interval is favoured.
    await lab.sleep(300 + 410 * run);
    await client.plug();
    add(PLUG, await firstAnswer(talkers, options));
    await client.waitStatus("ACTIVE", { seconds: options.limit });
    await lab.sleep(500);
    const rule = await lab.cloud.rule(group, { ...opening, remote_group_id: "self" });
    add(RULE, await firstAnswer(talkers, options, lab.CLOSED_PORT));
    await lab.cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(client, server, { port: lab.CLOSED_PORT, seconds: options.limit });
  }
}

// Many agents that restart in the same instant, against one server.
import * as lab from "../../lab/index.js";
import { type Options, progress, withinLimit } from "../options.js";
import { type Column, Sheet } from "../sheet.js";
import * as steps from "../steps.js";
import { countPorts, makeIdlePorts, makeTenants } from "../workload.js";

const PORTS_EACH = 10;

async function restartAll(hosts: readonly lab.Host[], agent: lab.Agent, add: Column, options: Options): Promise<void> {
  const restarts = await Promise.all(hosts.map((host) => steps.prepareRestart(host, options)));
  const databaseSeconds = () => lab.cloud.database.service.usage().cpuSeconds;
  const before = { server: steps.serverSeconds(), database: databaseSeconds() };
  const seconds = await steps.timed(() => Promise.all(restarts.map((restart) => restart(agent))));
  await steps.quiet(hosts, options);
  add(["Until the last host's stale cookies are gone", "s"], seconds);
  add(["neutron-server's processor time", "s"], steps.serverSeconds() - before.server);
  add(["The database's processor time", "s"], databaseSeconds() - before.database);
  add(
    ["The agents' processor time", "s"],
    hosts.reduce((sum, host) => sum + host.agent.usage().cpuSeconds, 0),
  );
}

export async function fleet(options: Options): Promise<Sheet> {
  const tenants = await makeTenants();
  const hosts: lab.Host[] = [];
  for (let n = 0; n < options.hosts; n++) {
    progress(`making host ${n + 1} of ${options.hosts}`);
    const host = await lab.cloud.host();
    hosts.push(host);
    // One tenant on VLAN and one on VXLAN, each shared with other hosts.
    const own = [n, n + 1].map((index) => tenants[index % tenants.length]!);
    await host.plugIdle(await makeIdlePorts(host, own, PORTS_EACH));
  }
  await lab.waitFor("ACTIVE", async () => (await countPorts("status != 'ACTIVE'")) === 0, { seconds: options.limit });
  await steps.quiet(hosts, options);

  const sheet = new Sheet(`${options.hosts} hosts of ${PORTS_EACH} ports, restarted at once`);
  const python = options.python && sheet.column("Python agent");
  const holdfast = sheet.column("holdfast");
  for (let run = 1; run <= options.runs; run++) {
    progress(`holdfast: restart ${run} of ${options.runs}`);
    await restartAll(hosts, "holdfast", holdfast, options);
  }
  if (python) {
    // It keeps nothing from one run to the next, so its take-over is the same work as its restart.
    progress("python: restart");
    await withinLimit(() => restartAll(hosts, "python", python, options));
    sheet.ratios.push({ title: "Times less", of: "Python agent", to: "holdfast" });
  }
  return sheet;
}

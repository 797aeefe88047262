// A group with many rules, and a remote group with many members, and whether other work has to wait for them.
import * as lab from "../../lab/index.js";
import { lowAddress, makePorts, makeRules } from "../copies.js";
import { measureFloor, RESTART_FLOOR } from "../floor.js";
import { type Options, progress } from "../options.js";
import { type Column, Sheet } from "../sheet.js";
import { measureStall, SAMPLED } from "../stalls.js";
import * as steps from "../steps.js";
import { makeIdlePorts, makeTalkers, makeTenant, skipReports, type Talkers, type Tenant } from "../workload.js";

const [PORTS, RULES, MEMBERS] = [400, 1000, 5000];

async function plugTalkers({ client, server }: Talkers): Promise<void> {
  await Promise.all([client.plug(), server.plug()]);
  await lab.cloud.waitStatus([client, server], "ACTIVE");
}

/** A bystander is plugged once the agent has sent the first pull of `work`. */
async function plugDuring(what: string, work: () => Promise<unknown>, talkers: Talkers, add: Column, options: Options) {
  const { proxy } = talkers.client.host;
  await steps.unplug(talkers, options);
  const pulls = proxy.calls("bulk_pull").length;
  const working = steps.timed(work);
  await lab.waitFor("a pull", () => proxy.calls("bulk_pull").length > pulls, { everyMs: 5 });
  await talkers.client.plug();
  const plug = await steps.firstAnswer(talkers, options);
  add([`Time for ${what}`, "s"], await working);
  add([`Plug to first packet during ${what}`, "s"], plug);
  await talkers.client.waitStatus("ACTIVE");
}

/** Restarts, and the sync's effect on others. It leaves holdfast running. */
async function measureSyncs(bystanders: Talkers, remotes: lab.Resource[], add: Column, options: Options) {
  const { host } = bystanders.client;
  await steps.measureRestarts(host, add, options, "holdfast");
  add(steps.FLOWS, await host.countFlows("br-int"));
  for (const { seconds } of await measureFloor(host, options, remotes)) add(RESTART_FLOOR, seconds);

  progress("fairness");
  host.proxy.sent.length = host.proxy.received.length = 0;
  await host.restartAgent({ agent: SAMPLED });
  await lab.waitInSync(host);
  await plugDuring("a resync", () => host.holdfast("resync"), bystanders, add, options);
  const beats = host.proxy.calls("report_state").map(({ args }) => Date.parse(args.time as string));
  add(
    ["Longest gap between heartbeats due each second", "s"],
    Math.max(...beats.slice(1).map((at, i) => at - beats[i]!)) / 1000,
  );
  // oslo.messaging encodes a message twice.
  const sizes = host.proxy.received.map(({ body }) => JSON.stringify(JSON.stringify(body)).length);
  add(["Largest message", "MiB"], Math.max(...sizes) / 2 ** 20);
  await measureStall(host, add, "restart and resync");
  await host.restartAgent({ agent: "holdfast" });
  await plugDuring("a restart", () => host.restartAgent(), bystanders, add, options);
  await steps.measurePlugAtStart(bystanders, add, options);
}

/** Returns how many flows of the host came or went. */
async function flowsChangedBy(host: lab.Host, change: () => Promise<unknown>, options: Options): Promise<number> {
  const before = new Set(await host.allFlows());
  await change();
  await steps.quiet([host], options);
  const after = await host.allFlows();
  const kept = after.filter((flow) => before.has(flow)).length;
  return before.size + after.length - 2 * kept;
}

async function manyRules(host: lab.Host, bystanders: Talkers, add: Column, options: Options): Promise<void> {
  progress(`${PORTS} ports with ${RULES} rules`);
  const tenant = await makeTenant("vlan", lab.OPEN_RULES);
  await makeRules(tenant.group, RULES - lab.OPEN_RULES.length);
  const ports = await makeIdlePorts(host, [tenant], PORTS);
  const talkers = await makeTalkers(host, tenant);
  await host.restartAgent();
  await plugTalkers(talkers);
  add(steps.MARKED, await steps.timed(() => host.plugIdle(ports).then(() => steps.waitMarked(host, ports, options))));
  await skipReports(host, ports, options);
  await measureSyncs(bystanders, [], add, options);
  await steps.measureChanges(talkers, add, options);
}

async function manyMembers(host: lab.Host, bystanders: Talkers, add: Column, options: Options): Promise<void> {
  progress(`a remote group of ${MEMBERS}`);
  const crowd: Tenant = await makeTenant("vlan", lab.OPEN_RULES);
  const member = { security_groups: [crowd.group.id] };
  await makePorts(crowd.network, member, MEMBERS);
  const group = await lab.cloud.group([{ protocol: "tcp", remote_group_id: crowd.group.id }]);
  const port = await lab.cloud.port(crowd.network, {
    ...host.portFields(crowd.network, [group]),
    ...lowAddress(crowd.network),
    "binding:host_id": "",
  });
  const arrive = async () => {
    await lab.cloud.update("ports", port, { "binding:host_id": host.name });
    await host.plugIdle([port]);
    await steps.waitMarked(host, [port], options);
  };
  await plugDuring("the first port that needs the members", arrive, bystanders, add, options);
  await lab.cloud.waitStatus([port], "ACTIVE");

  let joiner: lab.Port;
  const join = async () => (joiner = await lab.cloud.port(crowd.network, { ...member, ...lowAddress(crowd.network) }));
  add(["Flows changed when a member joins"], await flowsChangedBy(host, join, options));
  add(["Flows changed when it leaves"], await flowsChangedBy(host, () => lab.cloud.delete("ports", joiner), options));
  await measureSyncs(bystanders, [crowd.group], add, options);
  await steps.measureChanges(bystanders, add, options);

  await steps.unplug(bystanders, options);
  await lab.cloud.delete("ports", port);
  await bystanders.client.plug();
  add(["Plug to first packet as the members go", "s"], await steps.firstAnswer(bystanders, options));
}

export async function groups(options: Options): Promise<Sheet> {
  const sheet = new Sheet("Big groups");
  const cases = { [`${PORTS} ports, 1,000 rules`]: manyRules, "5,000 members": manyMembers };
  for (const [title, measure] of Object.entries(cases)) {
    const tidy = lab.checkpoint();
    const host = await lab.cloud.host({ proxy: true, config: { agent: { report_interval: 1 } } });
    const bystanders = await makeTalkers(host);
    await plugTalkers(bystanders);
    await measure(host, bystanders, sheet.column(title), options);
    await tidy();
    await lab.cloud.reset();
  }
  return sheet;
}

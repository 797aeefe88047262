// One host under holdfast, as its ports grow in number.
import * as lab from "../../lab/index.js";
import { measureFloor, measurePlugFloor, measureRuleFloor, PLUG_FLOOR, RESTART_FLOOR, RULE_FLOOR } from "../floor.js";
import { type Options, progress } from "../options.js";
import { type Column, median, Sheet } from "../sheet.js";
import { measureStall, SAMPLED } from "../stalls.js";
import * as steps from "../steps.js";
import { countPorts, makeIdlePorts, makeTalkers, makeTenants, skipReports, type Talkers } from "../workload.js";

const REPORTS = 50;

async function plugAll(host: lab.Host, ports: readonly lab.Port[], add: Column, options: Options): Promise<void> {
  await host.restartAgent({ agent: SAMPLED });
  await steps.quiet([host], options);
  const seconds = await steps.timed(() => host.plugIdle(ports).then(() => steps.waitMarked(host, ports, options)));
  add(["New ports plugged at once, until all are marked: each", "ms"], (seconds * 1000) / ports.length);

  const active = () => countPorts("status = 'ACTIVE'");
  const [first, before] = [await active(), host.agent.usage().cpuSeconds];
  const goal = Math.min(first + REPORTS, await countPorts("true"));
  await lab.waitFor("ACTIVE", async () => (await active()) >= goal, { seconds: options.limit, everyMs: 500 });
  const spent = host.agent.usage().cpuSeconds - before;
  add(["holdfast's processor time for each up report", "ms"], (spent * 1000) / ((await active()) - first));
  await measureStall(host, add, "plugging");
  await skipReports(host, ports, options);
}

async function restartUnderWatch(host: lab.Host, { client, server }: Talkers, add: Column, options: Options) {
  const dropped = () => (host.ovsdb.log() + host.vswitchd.log()).match(/inactivity probe/g)?.length ?? 0;
  const before = dropped();
  const restart = await steps.prepareRestart(host, options);
  const tally = await lab.watch([[client, server]], async () => {
    await restart(SAMPLED);
    await lab.waitInSync(host);
    await host.holdfast("resync");
  });
  add(["Packets sent during a restart and a resync"], tally.sent);
  add(["Of those, lost or wrongly let through"], tally.lost + tally.leaked);
  add(["Connections that the switch dropped as silent"], dropped() - before);
  await measureStall(host, add, "restart and resync");
}

export async function growth(options: Options): Promise<Sheet> {
  const host = await lab.cloud.host();
  const tenants = await makeTenants();
  const talkers = await makeTalkers(host);
  await Promise.all([talkers.client.plug(), talkers.server.plug()]);
  await lab.cloud.waitStatus([talkers.client, talkers.server], "ACTIVE");

  const sheet = new Sheet("A growing host");
  const latest = ([title]: readonly string[]) =>
    median(sheet.rows.find((row) => row.title === title)!.samples[sheet.columns.at(-1)!]!);
  await steps.measureRestarts(host, sheet.column("2 ports"), options, "holdfast");
  const bareRestart = latest(steps.RESTART);
  let size = 0;
  for (const next of options.sizes) {
    progress(`growing to ${next} ports`);
    const add = sheet.column(`${next.toLocaleString("en")} ports`);
    await plugAll(host, await makeIdlePorts(host, tenants, next - size), add, options);
    size = next;
    add(steps.FLOWS, await host.countFlows("br-int"));
    await steps.measureRestarts(host, add, options, "holdfast");
    await steps.measureChanges(talkers, add, options);
    for (let run = 0; run < options.runs; run++) await steps.measurePlugAtStart(talkers, add, options);
    add(["That over a restart with two ports"], latest(steps.PLUG_AT_START) / bareRestart);
    await steps.measureIdle(host, add);
    for (const { seconds } of await measureFloor(host, options)) add(RESTART_FLOOR, seconds);
    for (let run = 1; run < 2 * options.runs; run++) {
      add(RULE_FLOOR, await measureRuleFloor(talkers));
      add(PLUG_FLOOR, await measurePlugFloor(talkers));
    }
    add(["A restart over its floor"], latest(steps.RESTART) / latest(RESTART_FLOOR));
    add(["A plug over its floor"], latest(steps.PLUG) / latest(PLUG_FLOOR));
    add(["A rule over its floor"], latest(steps.RULE) / latest(RULE_FLOOR));
    await restartUnderWatch(host, talkers, add, options);
  }

  progress("the same without port security");
  const unfiltered = `port_id not in ('${talkers.client.id}', '${talkers.server.id}')`;
  await lab.cloud.database.write(`
    update portsecuritybindings set port_security_enabled = false where ${unfiltered};
    delete from securitygroupportbindings where ${unfiltered}`);
  await restartUnderWatch(host, talkers, sheet.column("Without port security"), options);
  sheet.ratios.push({ title: "Growth", of: sheet.columns.at(-2)!, to: sheet.columns[1]! });
  return sheet;
}

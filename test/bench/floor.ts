// What a restart needs whatever the agent: the ports, groups and members read once, and the flows written once.
import { writeFileSync } from "node:fs";
import { loadConfig } from "../../src/config/load.js";
import type { Settings } from "../../src/config/settings.js";
import { openSession } from "../../src/messaging/session.js";
import { NeutronApi } from "../../src/neutron/api.js";
import { DEAD_VLAN } from "../../src/model/vif.js";
import { Ovsdb } from "../../src/ovs/ovsdb/ovsdb.js";
import * as lab from "../lab/index.js";
import type { Options } from "./options.js";
import { saveFlows, serverSeconds, timed } from "./steps.js";
import type { Talkers } from "./workload.js";
import { Objects } from "../../src/neutron/versions.js";
import { FEATURES } from "../../src/features/index.js";

export const RESTART_FLOOR = ["The floor of a restart", "s"] as const;
export const RULE_FLOOR = ["The floor of a rule", "s"] as const;
export const PLUG_FLOOR = ["The floor of a plug", "s"] as const;

const LOG = { ...console, debug() {}, info() {} };

function settingsOf(host: lab.Host): Settings {
  return loadConfig({ files: [{ kind: "file", path: host.configFile }], env: {} }, FEATURES).settings!;
}

/** Stops the agent. `remoteGroups` are those that rules name besides the ports' own. */
export async function measureFloor(host: lab.Host, { runs }: Options, remoteGroups: readonly lab.Resource[] = []) {
  await host.agent.stop();
  const session = await openSession(settingsOf(host).messaging, LOG, { guest: true });
  const api = new NeutronApi(host.name, (request, options) => session.call(request, options));
  const column = async (query: string) => (await lab.cloud.database.sql(query)).split("\n");
  const bound = `ml2_port_bindings where host = '${host.name}'`;
  const ports = await column(`select port_id from ${bound}`);
  const groups = await column(`select distinct security_group_id from securitygroupportbindings natural join ${bound}`);
  const file = await saveFlows(host, "br-int", "floor");

  const samples: { seconds: number; serverSeconds: number }[] = [];
  for (let run = 0; run < runs; run++) {
    const before = serverSeconds();
    const seconds = await timed(async () => {
      await api.pullObjects(Objects.Port, { id: ports });
      await api.pullObjects(Objects.SecurityGroup, { id: groups });
      // Members on the host have been read already, so a listing that finds no other is enough.
      await api.listObjects(Objects.Port, { security_group_ids: groups });
      await api.pullObjects(Objects.Port, { security_group_ids: remoteGroups.map(({ id }) => id) });
      await host.ofctl(`--bundle add-flows br-int ${file}`);
    });
    samples.push({ seconds, serverSeconds: serverSeconds() - before });
  }
  await session.close();
  return samples;
}

/** What a rule needs of the switch whatever the agent: a bundle of one flow, and a datagram there and back. */
export function measureRuleFloor({ client, server }: Talkers): Promise<number> {
  const { host } = client;
  const file = `${host.runDir}/flows`;
  writeFileSync(file, "add table=250,actions=drop\ndelete table=250\n");
  return timed(() => host.ofctl(`--bundle add-flows br-int ${file}`).then(() => lab.answers(client, server)));
}

/** A plug needs that too, and the write of a tag, after which ovs-vswitchd reconfigures every port. */
export async function measurePlugFloor(talkers: Talkers): Promise<number> {
  const { host, onSwitch } = talkers.client;
  const ovsdb = new Ovsdb({ ...settingsOf(host).ovsdb, connections: [`unix:${host.runDir}/db.sock`] }, LOG);
  ovsdb.start();
  await lab.waitFor("the switch's rows", () => ovsdb.view !== undefined);
  const { uuid, tag } = ovsdb.view!.bridges.get("br-int")!.ports.get(onSwitch)!;
  const write = (value = tag) => ovsdb.apply([{ kind: "edit-port", port: uuid, edit: { tag: value } }], { wait: true });
  await write(DEAD_VLAN);
  const seconds = await timed(write);
  ovsdb.stop();
  return seconds + (await measureRuleFloor(talkers));
}

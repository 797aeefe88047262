// What a restart needs whatever the agent: the ports, groups and members read once, and the flows written once.
import { writeFileSync } from "node:fs";
import { loadConfig } from "../../src/config/load.js";
import { openSession } from "../../src/messaging/session.js";
import { DEAD_VLAN } from "../../src/model/vif.js";
import { createApi } from "../../src/neutron/api.js";
import { Ovsdb } from "../../src/ovsdb/ovsdb.js";
import * as lab from "../lab/index.js";
import type { Options } from "./options.js";
import type { Column } from "./sheet.js";
import { serverSeconds, timed } from "./steps.js";
import type { Talkers } from "./workload.js";

export const PLUG_FLOOR = ["The floor of a plug", "s"] as const;
export const RULE_FLOOR = ["The floor of a rule", "s"] as const;
export const RESTART_FLOOR = ["The floor of a restart", "s"] as const;
const LOG = { ...console, debug() {} };

const settingsOf = ({ configFile }: lab.Host) =>
  loadConfig({ files: [{ kind: "file", path: configFile }], env: {} }).settings!;

/** Stops the agent. `remoteGroups` are those that rules name besides the ports' own. */
export async function measureFloor(host: lab.Host, { runs }: Options, remoteGroups: readonly lab.Resource[] = []) {
  await host.agent.stop();
  const session = await openSession(settingsOf(host).messaging, LOG, { guest: true });
  const api = createApi(host.name, (request, options) => session.call(request, options));
  const column = async (query: string) => (await lab.cloud.database.sql(query)).split("\n");
  const bound = `ml2_port_bindings where host = '${host.name}'`;
  const ports = await column(`select port_id from ${bound}`);
  const groups = await column(`select distinct security_group_id from securitygroupportbindings natural join ${bound}`);
  const file = `${host.runDir}/flows`;
  await host.sh(`ovs-ofctl -O OpenFlow13 --no-stats --no-names dump-flows br-int >${file}`);

  const samples: { seconds: number; serverSeconds: number }[] = [];
  for (let run = 0; run < runs; run++) {
    const before = serverSeconds();
    const seconds = await timed(async () => {
      await api.pullObjects("Port", { id: ports });
      await api.pullObjects("SecurityGroup", { id: groups });
      // Members on the host have been read already, so a listing that finds no other is enough.
      await api.listObjects("Port", { security_group_ids: groups });
      await api.pullObjects("Port", { security_group_ids: remoteGroups.map(({ id }) => id) });
      await host.ofctl(`--bundle add-flows br-int ${file}`);
    });
    samples.push({ seconds, serverSeconds: serverSeconds() - before });
  }
  await session.close();
  return samples;
}

/**
 * What one change needs of the switch whatever the agent: a bundle of one flow, and a datagram there and back. A plug
 * also needs its tag, and for any such write ovs-vswitchd goes over every port. The agent must be stopped.
 */
export async function measureChangeFloors({ client, server }: Talkers, add: Column, { runs }: Options): Promise<void> {
  const { host } = client;
  const file = `${host.runDir}/flows`;
  writeFileSync(file, "add table=250,actions=drop\ndelete table=250\n");
  const ovsdb = new Ovsdb({ ...settingsOf(host).ovsdb, connections: [`unix:${host.runDir}/db.sock`] }, LOG);
  ovsdb.start();
  const row = await lab.waitFor("the switch's rows", () => ovsdb.view?.bridges.get("br-int")?.ports.get(client.device));
  const setTag = (tag?: number) => ovsdb.apply([{ kind: "edit-port", port: row.uuid, edit: { tag } }], { wait: true });
  const change = (more?: () => Promise<unknown>) =>
    timed(async () => {
      await host.ofctl(`--bundle add-flows br-int ${file}`);
      await more?.();
      await lab.answers(client, server);
    });
  for (let run = 1; run < 2 * runs; run++) {
    await setTag(DEAD_VLAN);
    await lab.sleep(500);
    add(PLUG_FLOOR, await change(() => setTag(row.tag)));
    await lab.sleep(500);
    add(RULE_FLOOR, await change());
  }
  ovsdb.stop();
}

// Networks, groups and ports for a host. Each agent in turn gets the same host and the same objects.
import * as lab from "../lab/index.js";
import { lowAddress, makePorts } from "./copies.js";
import type { Options } from "./options.js";
import { quiet } from "./steps.js";

const RANGES = Array.from({ length: 8 }, (_, i) => ({
  protocol: "tcp",
  port_range_min: 8000 + 100 * i,
  port_range_max: 8009 + 100 * i,
}));

export interface Tenant {
  network: lab.Network;
  group: lab.Resource;
}

/** Two guests of one tenant, for real traffic. */
export interface Talkers extends Tenant {
  client: lab.Guest;
  server: lab.Guest;
}

/** Its group lets the members reach each other by these rules. */
export async function makeTenant(type: lab.NetworkType, rules: lab.Fields[]): Promise<Tenant> {
  const [network, group] = await Promise.all([lab.cloud.network(type), lab.cloud.group()]);
  const common = { security_group_id: group.id, direction: "ingress", remote_group_id: group.id };
  await lab.cloud.createMany(
    "security-group-rules",
    rules.map((rule) => ({ ...common, ...rule })),
  );
  return { network, group };
}

/** Ten, half on VLAN and half on VXLAN, with ten rules each. */
export async function makeTenants(): Promise<Tenant[]> {
  const tenants: Tenant[] = [];
  for (let n = 0; n < 10; n++) tenants.push(await makeTenant(n % 2 ? "vxlan" : "vlan", [...lab.OPEN_RULES, ...RANGES]));
  return tenants;
}

/** Bound to the host and not plugged, shared evenly among the tenants. */
export async function makeIdlePorts(host: lab.Host, tenants: readonly Tenant[], count: number): Promise<lab.Port[]> {
  const ports: lab.Port[] = [];
  for (const [n, { network, group }] of tenants.entries()) {
    const share = Math.ceil((count - ports.length) / (tenants.length - n));
    if (share > 0) ports.push(...(await makePorts(network, host.portFields(network, [group]), share)));
  }
  return ports;
}

/** Neither is plugged yet. */
export async function makeTalkers(host: lab.Host, tenant?: Tenant): Promise<Talkers> {
  const { network, group } = tenant ?? (await makeTenant("vlan", lab.OPEN_RULES));
  const boot = () => host.guest(network, { groups: [group], fields: lowAddress(network), plug: false });
  const [client, server] = await Promise.all([boot(), boot()]);
  await Promise.all([client.know(server), server.know(client)]);
  return { network, group, client, server };
}

export async function countPorts(where: string): Promise<number> {
  return Number(await lab.cloud.database.sql(`select count(*) from ports where ${where}`));
}

/** Leaves the ports bound and DOWN, and the switch as if no agent had run. */
export async function clear(host: lab.Host): Promise<void> {
  await host.agent.kill();
  await host.vsctl("--if-exists del-br br-int -- --if-exists del-br br-tun -- --if-exists del-port phy-br-provider");
  await host.ofctl("del-flows br-provider");
  await lab.cloud.database.write("update ports set status = 'DOWN'");
}

/**
 * Stops holdfast, and leaves the server and the switch as they would be after the up reports of these wired ports,
 * which would take the server minutes.
 */
export async function skipReports(host: lab.Host, ports: readonly lab.Port[], options: Options): Promise<void> {
  await host.agent.stop();
  // The server may still be at work on a report.
  await quiet([], options);
  const listing = await host.vsctl("--format=csv --data=bare --no-headings --columns=name,ofport list Interface");
  const ofports = new Map(listing.split("\n").map((line) => line.split(",") as [string, string]));
  for (let first = 0; first < ports.length; first += 500) {
    const batch = ports.slice(first, first + 500);
    const notes = batch.flatMap((port) => {
      const device = lab.deviceOf(port);
      const note = `${port.id} ofport=${ofports.get(device)} up host=${host.name} role=bound local_ip=${host.localIp}`;
      return ["--", "set", "Interface", device, `external_ids:holdfast-reported="${note}"`];
    });
    await host.vsctl("", ...notes);
    await lab.cloud.database.write(
      `update ports set status = 'ACTIVE' where id in (${batch.map(({ id }) => `'${id}'`)})`,
    );
  }
}

// One host's worth of networks, groups and ports. Each agent in turn gets the same host and the same objects.
import * as lab from "../lab/index.js";

const NETWORKS = 10;
const RANGES = Array.from({ length: 8 }, (_, i) => ({
  protocol: "tcp",
  port_range_min: 8000 + 100 * i,
  port_range_max: 8009 + 100 * i,
}));

export interface Workload {
  host: lab.Host;
  /** On dummy devices. */
  ports: lab.Port[];
  /** Of the two guests with real traffic. */
  group: lab.Resource;
  client: lab.Guest;
  server: lab.Guest;
}

async function groupOf(rules: lab.Fields[]): Promise<lab.Resource> {
  const group = await lab.cloud.group();
  const common = { security_group_id: group.id, direction: "ingress", remote_group_id: group.id };
  await lab.cloud.createMany(
    "security-group-rules",
    rules.map((rule) => ({ ...common, ...rule })),
  );
  return group;
}

export async function buildWorkload(count: number, progress: (step: string) => void): Promise<Workload> {
  const host = await lab.cloud.host();
  const ports: lab.Port[] = [];
  for (let n = 0; n < NETWORKS; n++) {
    progress(`making ports: ${ports.length} of ${count}`);
    const [network, group] = await Promise.all([
      lab.cloud.network(n % 2 ? "vxlan" : "vlan"),
      groupOf([...lab.OPEN_RULES, ...RANGES]),
    ]);
    ports.push(...(await host.ports(network, Math.ceil((count - ports.length) / (NETWORKS - n)), { groups: [group] })));
  }
  const [network, group] = await Promise.all([lab.cloud.network("vlan"), groupOf(lab.OPEN_RULES)]);
  const boot = () => host.guest(network, { groups: [group], plug: false });
  const [client, server] = await Promise.all([boot(), boot()]);
  await Promise.all([client.know(server), server.know(client)]);
  return { host, ports, group, client, server };
}

/** Leaves the ports bound and DOWN, and the switch as if no agent had run. */
export async function clear({ host, ports, client, server }: Workload): Promise<void> {
  await host.agent.kill();
  await host.vsctl("--if-exists del-br br-int -- --if-exists del-br br-tun -- --if-exists del-port phy-br-provider");
  await host.ofctl("del-flows br-provider");
  await lab.cloud.database.sql("UPDATE ports SET status = 'DOWN'");
  await lab.cloud.waitStatus([...ports, client, server], "DOWN");
}

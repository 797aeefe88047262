// One host with every extension on, which the Python agent runs at first.
import { existsSync, readFileSync } from "node:fs";
import * as lab from "../../lab/index.js";

export const SERVER = { DEFAULT: { service_plugins: "router,qos,trunk,log,local_ip" } };
/** Stands for the NIC that SR-IOV guests share. */
export const NIC = "pf0";
/** The stage's group admits UDP to it. */
export const SLOW_PORT = 7002;

export interface Stage {
  host: lab.Host;
  network: lab.Network;
  group: lab.Resource;
  client: lab.Guest;
  /** It has the local IP, and its group is logged. */
  server: lab.Guest;
  localIp: lab.Resource & { ip: string };
  log: lab.Resource;
  /** The lines of the packet log. */
  lines(): string[];
}

export async function associate(network: lab.Network, { id, ip }: lab.Guest): Promise<Stage["localIp"]> {
  const owner = await lab.cloud.port(network, { fixed_ips: [{ subnet_id: network.subnets[0]!.id }] });
  const made = await lab.cloud.create("local_ips", { local_port_id: owner.id });
  await lab.cloud.create(`local_ips/${made.id}/port_associations`, { fixed_port_id: id, fixed_ip: ip });
  return { ...made, ip: made.local_ip_address as string };
}

export function createLog(fields: lab.Fields): Promise<lab.Resource> {
  return lab.cloud.create("log/logs", { resource_type: "security_group", event: "ALL", ...fields });
}

export async function entriesOf(host: lab.Host, device = NIC): Promise<string[]> {
  const entries = JSON.parse(await host.run(`bridge -json fdb show dev ${device}`)) as { mac: string }[];
  return entries.map(({ mac }) => mac).filter((mac) => !/^(33:33|01:00)/.test(mac));
}

export async function buildStage(): Promise<Stage> {
  const { cloud } = lab;
  const file = `${lab.scratch("packet-log")}/packets.log`;
  const config = {
    agent: { extensions: "fdb,log,dhcp,local_ip", polling_interval: 1 },
    fdb: { shared_physical_device_mappings: `physnet1:${NIC}` },
    network_log: { local_output_log_base: file },
    local_ip: { static_nat: true },
  };
  const host = await cloud.host({ agent: "python", config, proxy: true, start: false });
  await host.run(`ip link add ${NIC} up type veth peer wire0`);
  host.startAgent();
  const [network, group] = await Promise.all([
    cloud.network("vlan", { dhcp: true, ipv6: true, fields: { mtu: 1400 } }),
    cloud.group([
      ...lab.OPEN_RULES,
      { protocol: "icmp" },
      { protocol: "udp", port_range_min: SLOW_PORT, port_range_max: SLOW_PORT },
    ]),
    host.waitRegistered(),
  ]);
  const routes = [{ destination: "203.0.113.0/25", nexthop: network.subnets[0]!.gateway_ip }];
  await cloud.update("subnets", network.subnets[0]!, { dns_nameservers: ["203.0.113.53"], host_routes: routes });
  const [client, server] = await Promise.all([1, 2].map(() => host.guest(network, { groups: [group] })));
  const [localIp, log] = [await associate(network, server!), await createLog({ target_id: server!.id })];
  await lab.waitAnswers(client!, localIp);
  const lines = () => (existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : []);
  return { host, network, group, client: client!, server: server!, localIp, log, lines };
}

let sourcePort = 20_000;

/** Sends datagrams until one of them is in the log, and returns its line. */
export async function waitLogged(
  { lines }: Pick<Stage, "lines">,
  [from, to]: [lab.Source, lab.Guest],
  action: "ACCEPT" | "DROP",
  port = action === "DROP" ? lab.CLOSED_PORT : lab.OPEN_PORT,
): Promise<string> {
  const pattern = new RegExp(`action=${action} .* vm_port=${to.id} .*dst_port=${port},src_port=${++sourcePort},`);
  const aim = { port, sourcePort, seconds: 0.2 };
  const find = () => lines().find((line) => pattern.test(line));
  return lab.waitFor(`a line like ${pattern}`, async () => find() ?? void (await lab.answers(from, to, aim)));
}

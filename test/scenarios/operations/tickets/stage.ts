// The two hosts and four guests that every ticket is about, and the operator's commands on holdfast's host.
import { writeFileSync } from "node:fs";
import { expect } from "chai";
import type { Drops, HistoryEntry, Status, Trace } from "../../../../src/control/shapes.js";
import { FLOOD_RULES } from "../../../lab/flood.js";
import * as lab from "../../../lab/index.js";

const METRICS_PORT = 9697;
export const PROMETHEUS = "127.0.0.1:9790";
/** What a tenant may call a port. */
export const NAME = 'web "1"\u001b[2J\n$(reboot)';
export const INSTANCE = "7d0c9a5e-3b1f-4c6d-8e2a-5f4b3c2d1e0f";
const SENDER = `
import socket, sys
source, target, port, count = sys.argv[1:]
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.bind((source, 0))
for _ in range(int(count)): out.sendto(b"?", (target, int(port)))`;

export const { cloud } = lab;
export let host: lab.Host, python: lab.Host, vlan: lab.Network, vxlan: lab.Network, group: lab.Resource;
export let a: lab.Guest, b: lab.Guest, near: lab.Guest, far: lab.Guest;
export let prometheus: lab.Service;

export async function json<T>(exitCode: number, ...args: string[]): Promise<T> {
  const outcome = await host.holdfast(...args, "--json");
  expect(outcome.exitCode, outcome.stdout + outcome.stderr).to.equal(exitCode);
  return JSON.parse(outcome.stdout) as T;
}
export const text = async (...args: string[]) => (await host.holdfast(...args)).stdout;
export const trace = (exitCode: number, ...args: string[]) => json<Trace>(exitCode, "trace", ...args);
export const files = () => ["--config-file", host.configFile];
export const metrics = async () => (await fetch(`http://${host.address}:${METRICS_PORT}/metrics`)).text();
export const send = (from: lab.Guest, to: string, port: number, count: number, source = from.ip) =>
  from.run("/usr/bin/python3 -IS -c", SENDER, source, to, String(port), String(count));
export const history = async (...args: string[]) =>
  (await json<{ events: HistoryEntry[] }>(0, "history", ...args)).events;
export const waitHistory = (part: string, ...args: string[]) =>
  lab.waitFor(`"${part}" in the history`, async () =>
    (await history(...args)).find(({ message }) => message.includes(part)),
  );
export const dropsOf = async ({ id }: { id: string }, reason: string) =>
  (await json<{ drops: Drops[] }>(0, "drops", id)).drops.find((each) => each.reason === reason);
export const waitDrops = (port: { id: string }, reason: string, holds: (drops: Drops) => unknown) =>
  lab.waitFor(`drops for ${reason}`, async () => {
    const drops = await dropsOf(port, reason);
    return drops && holds(drops) ? drops : undefined;
  });
export const waitTroubles = (...expected: string[]) =>
  lab.waitFor(`the troubles ${expected.join()}`, async () => {
    const { troubles } = await json<Status>(0, "status", "--wait", "30");
    return troubles.map(({ kind, subject }) => `${kind} ${subject}`).join() === expected.join() && troubles;
  });

/** Does what an `openstack` command of holdfast's says, and returns a function that undoes it. */
export async function obey(command: string | null): Promise<() => Promise<unknown>> {
  const pair = /^openstack port set --allowed-address ip-address=(\S+) (\S+)$/.exec(command ?? "");
  if (pair) {
    await cloud.update("ports", { id: pair[2]! }, { allowed_address_pairs: [{ ip_address: pair[1] }] });
    return () => cloud.update("ports", { id: pair[2]! }, { allowed_address_pairs: [] });
  }
  const pattern =
    /^openstack security group rule create --(\w+) --protocol (\w+) --dst-port (\d+) --remote-ip (\S+) (\S+)$/;
  expect(command).to.match(pattern);
  const [, direction, protocol, port, remote_ip_prefix, id] = pattern.exec(command!)!;
  const rule = await cloud.rule(
    { id: id! },
    { direction, protocol, port_range_min: port, port_range_max: port, remote_ip_prefix },
  );
  return () => cloud.delete("security-group-rules", rule);
}

export function useStage(): void {
  lab.useCloud();

  before(async () => {
    const config = {
      DEFAULT: { log_file: `${lab.scratch("tickets")}/agent.log` },
      agent: { extensions: "qos" },
      holdfast: { metrics_address: `0.0.0.0:${METRICS_PORT}` },
    };
    [host, python, vlan, vxlan, group] = await Promise.all([
      cloud.host({ config }),
      cloud.host({ agent: "python" }),
      cloud.network("vlan"),
      cloud.network("vxlan"),
      cloud.group([...lab.OPEN_RULES, ...FLOOD_RULES]),
    ]);
    const groups = [group];
    [a, b, near, far] = await Promise.all([
      host.guest(vlan, { groups }),
      host.guest(vlan, { groups, fields: { name: NAME, device_id: INSTANCE } }),
      host.guest(vxlan, { groups }),
      python.guest(vxlan, { groups }),
    ]);
    await lab.waitConnected([
      [a, b],
      [near, far],
    ]);
    await lab.waitSettled(host, [a, b, near, far]);
    await Promise.all([a.know(b), b.know(a), far.know(near)]);

    const folder = lab.scratch("prometheus");
    const scrape = { job_name: "holdfast", static_configs: [{ targets: [`${host.address}:${METRICS_PORT}`] }] };
    writeFileSync(
      `${folder}/config.yml`,
      JSON.stringify({ global: { scrape_interval: "1s" }, scrape_configs: [scrape] }),
    );
    const flags = [
      `--config.file=${folder}/config.yml`,
      `--storage.tsdb.path=${folder}/data`,
      `--web.listen-address=${PROMETHEUS}`,
    ];
    prometheus = new lab.Service("prometheus", ["prometheus", ...flags]).start();
    lab.onTidy(() => prometheus.kill());
  });

  beforeEach(async () => {
    if (!host.agent.running) host.startAgent();
    await lab.waitInSync(host);
  });
}

// A host with the metadata_path extension, and its guests' requests. Only a guest ever asks the metadata address.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import type { Nova } from "./nova.js";

export const ADDRESS = "169.254.169.254";
const CLIENT = ["python3", join(import.meta.dirname, "ask.py")];

interface Aim {
  path?: string;
  headers?: Record<string, string>;
  source?: string;
  seconds?: number;
  count?: number;
  pause?: number;
  /** Opens this many connections first, and sends nothing on them. */
  idle?: number;
  /** Adds `at` to each answer. */
  timed?: boolean;
}

interface Answer {
  /** 0 if none came. */
  status: number;
  body: string;
  /** When the request began. */
  at?: number;
}

export const answersIn = (output: string): Answer[] =>
  (output.match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));

export const askMany = async (guest: lab.Guest, aim: Aim) =>
  answersIn(await guest.run("", ...CLIENT, JSON.stringify(aim)));
export const ask = async (guest: lab.Guest, aim: Aim = {}) => (await askMany(guest, aim))[0]!;
export const startAsking = (guest: lab.Guest, aim: Aim) =>
  guest.service("asker", [...CLIENT, JSON.stringify({ count: 1e6, ...aim })]).start();
export const ownAnswer = ({ port }: lab.Guest): Answer => ({
  status: 200,
  body: `${port.device_id} of ${port.project_id}`,
});

export async function waitServed(guest: lab.Guest): Promise<void> {
  const isServed = async () => (await ask(guest, { seconds: 1 })).body === ownAnswer(guest).body;
  await lab.waitFor(`metadata for ${guest.name}`, isServed);
}

/** The guest asks without a break during the action, and Nova holds one more request open all that time. */
export async function expectUnbroken(nova: Nova, guest: lab.Guest, action: () => Promise<unknown>): Promise<void> {
  const asker = startAsking(guest, { pause: 0.05 });
  let [holding, held] = [true, new Array<Answer>()];
  // The proxy waits 30 s for Nova, so a long action takes several requests in turn.
  const holder = (async () => {
    while (holding) {
      const [answer, until] = [ask(guest, { path: "/held", seconds: 60 }), performance.now() + 15_000];
      await lab.waitFor("the held request", () => nova.held.length > 0);
      await lab.waitFor("its turn to end", () => !holding || performance.now() > until);
      nova.held.shift()!();
      held = [...held, await answer];
    }
  })();
  try {
    await asker.until("the first answers", () => answersIn(asker.log()).length > 0 && nova.held.length > 0);
    await action();
    const count = answersIn(asker.log()).length;
    await asker.until("more answers", () => answersIn(asker.log()).length > count + 2);
  } finally {
    holding = false;
    await Promise.all([asker.stop(), holder]);
  }
  const wrong = [...answersIn(asker.log()), ...held].filter(
    ({ status, body }) => status !== 200 || body !== ownAnswer(guest).body,
  );
  expect(wrong).to.deep.equal([]);
}

/** The process id in the file that both agents write, or else in holdfast's own. */
export function proxyPid(host: lab.Host): number | undefined {
  const shared = `${host.config.DEFAULT!.state_path}/external/pids/host_metadata_proxy.pid.haproxy`;
  const path = [shared, `${host.stateDir}/metadata/haproxy.pid`].find((each) => existsSync(each));
  return path ? Number(readFileSync(path, "utf8")) : undefined;
}

export function isRunning(pid: number | undefined): boolean {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("host_metadata_proxy");
  } catch {
    return false;
  }
}

/** The Python agent restarts its haproxy for each update of a port, and one follows its own report. */
export async function waitPythonIdle(log: () => string | Promise<string>): Promise<void> {
  const rounds = async () => (await log()).match(/'added': \d+, 'updated': \d+, 'removed': \d+/g) ?? [];
  const first = (await rounds()).length;
  await lab.waitFor("three idle rounds of the Python agent", async () => {
    const last = (await rounds()).slice(first).slice(-3);
    return last.length === 3 && last.every((round) => !/[1-9]/.test(round));
  });
}

export async function prepareForProxy(host: lab.Host): Promise<void> {
  await host.addBridge("br-meta");
  // The proxy outlives the agent.
  host.onDispose(async () => {
    await host.agent.kill();
    if (isRunning(proxyPid(host))) process.kill(proxyPid(host)!, "SIGKILL");
  });
}

export async function metadataHost(nova: Nova, options: lab.HostOptions = {}): Promise<lab.Host> {
  const config = lab.mergeIni(
    { agent: { extensions: "metadata_path", polling_interval: 1 }, METADATA: nova.options },
    options.config,
  );
  const host = await lab.cloud.host({ proxy: true, ...options, config, start: false });
  await prepareForProxy(host);
  if (options.start ?? true) {
    host.startAgent();
    await host.waitRegistered();
  }
  return host;
}

/** It is in no security group, and has the metadata address on its link. */
export async function instanceOn(host: lab.Host, network: lab.Network, fields: lab.Fields = {}): Promise<lab.Guest> {
  const guest = await host.guest(network, { fields: { device_id: randomUUID(), ...fields } });
  await guest.run(`ip route add ${ADDRESS} dev eth0`);
  return guest;
}

export function providerOf({ host, onSwitch }: lab.Guest, key = "provider_ip"): Promise<string> {
  return host.vsctl(`get Port ${onSwitch} other_config:${key}`).then((text) => text.replaceAll('"', ""));
}

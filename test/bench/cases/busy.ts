// A region in which other hosts' ports change all the time. Every agent hears of each.
import { randomUUID } from "node:crypto";
import { type Channel, connect, type ConsumeMessage } from "amqplib";
import { pushTopic, VERSION_CACHE_MS, Objects } from "../../../src/neutron/versions.js";
import * as lab from "../../lab/index.js";
import { type Options, progress } from "../options.js";
import { Sheet } from "../sheet.js";
import * as steps from "../steps.js";
import { makeIdlePorts, makeTalkers, makeTenant, makeTenants, skipReports } from "../workload.js";

const PER_SECOND = 1000;
const SPELL_SECONDS = 20;
const EXCHANGE = `${pushTopic(Objects.Port)}_fanout`;

/** Copies of what the broker routes that way. */
async function overhear(channel: Channel, exchange: string, key: string): Promise<ConsumeMessage[]> {
  const heard: ConsumeMessage[] = [];
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(queue, exchange, key);
  await channel.consume(queue, (message) => message && heard.push(message), { noAck: true });
  return heard;
}

/** A real push of a port that is bound elsewhere. Each call of the result sends it again, as another port's. */
async function recordPush(elsewhere: lab.Host): Promise<() => void> {
  const connection = await connect(lab.broker.url);
  lab.onTidy(() => connection.close());
  const [listening, sending] = [await connection.createChannel(), await connection.createChannel()];
  const { network, group } = await makeTenant("vlan", lab.OPEN_RULES);
  const port = await lab.cloud.port(network, elsewhere.portFields(network, [group]));
  const pushes = await overhear(listening, EXCHANGE, "");
  await lab.cloud.update("ports", port, { name: "busy" });
  const { content, properties } = await lab.waitFor("a push", () => pushes.at(-1));
  await listening.close();
  const text = content.toString();
  const uniqueId = /_unique_id\W+(\w+)/.exec(text)![1]!;
  return () => {
    const id = randomUUID();
    sending.publish(
      EXCHANGE,
      "",
      Buffer.from(text.replaceAll(port.id, id).replace(uniqueId, id.replaceAll("-", ""))),
      properties,
    );
  };
}

export async function busy(options: Options): Promise<Sheet> {
  progress("making a host in a busy cloud");
  const [host, elsewhere] = [await lab.cloud.host(), await lab.cloud.host()];
  await elsewhere.agent.stop();
  const push = await recordPush(elsewhere);
  const ports = await makeIdlePorts(host, await makeTenants(), 200);
  const talkers = await makeTalkers(host);
  await talkers.server.plug();
  await host.plugIdle(ports);
  await steps.waitMarked(host, ports, options);
  await skipReports(host, ports, options);
  await host.restartAgent();
  // Every start ends in a few calls that check the server's object versions.
  await lab.sleep(VERSION_CACHE_MS);
  await steps.quiet([host], options);

  const connection = await connect(lab.broker.url);
  lab.onTidy(() => connection.close());
  const calls = await overhear(await connection.createChannel(), "neutron", "q-plugin");
  const began = performance.now();
  let pushed = 0;
  const pusher = setInterval(() => {
    for (; pushed < ((performance.now() - began) * PER_SECOND) / 1000; pushed++) push();
  }, 5);

  const sheet = new Sheet(`${PER_SECOND.toLocaleString("en")} pushes a second about other hosts' ports`);
  const idle = host.agent.usage().memoryMiB;
  for (let spell = 1; spell <= 3; spell++) {
    progress(`${pushed} pushes`);
    const add = sheet.column(`To ${spell * SPELL_SECONDS} s`);
    const before = { ...host.agent.usage(), calls: calls.length };
    await lab.sleep(SPELL_SECONDS * 1000);
    const { cpuSeconds, memoryMiB } = host.agent.usage();
    add(["Share of a core", "%"], ((cpuSeconds - before.cpuSeconds) * 100) / SPELL_SECONDS);
    add(["Memory above that before the pushes", "MiB"], memoryMiB - idle);
    add(["Calls to the server"], calls.length - before.calls);
    // The rule's push waits in the same queue, so this shows any backlog.
    if (spell < 3) continue;
    await talkers.client.plug();
    await talkers.client.waitStatus("ACTIVE");
    await steps.measureChanges(talkers, add, options);
  }
  clearInterval(pusher);
  return sheet;
}

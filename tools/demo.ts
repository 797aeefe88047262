/** The body of tools/demo. */
import { writeFileSync } from "node:fs";
import * as lab from "../test/lab/index.js";

const { cloud } = lab;
const began = performance.now();

function say(text: string): void {
  console.log(`${((performance.now() - began) / 1000).toFixed(1).padStart(6)} s  ${text}`);
}

function describe({ sent, lost, leaked }: lab.Tally): string {
  return `${sent} packets sent, ${lost} lost, ${leaked} forbidden ones let through`;
}

/** Leaves the cloud up, with a command `on` that runs anything on one of its hosts or guests. */
async function keep(here: lab.Host, [far, near]: readonly [lab.Guest, lab.Guest]): Promise<void> {
  const script = (name: string, text: string) =>
    writeFileSync(`/usr/local/bin/${name}`, `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  script("holdfast", `exec ${lab.HOLDFAST.join(" ")} "$@"`);
  script(
    "on",
    `name=$1; shift; export OVS_RUNDIR=/run/lab/$name/ovs RUNTIME_DIRECTORY=/run/lab/$name/run
exec nsenter --net=/run/netns/$name "$@"`,
  );
  console.log(`
The cloud stays up until Ctrl-C. Its API is ${lab.API_URL}, and its logs are in ${lab.LOGS}.
Enter it from another terminal:
  sudo nsenter --all --target ${process.env.HOLDFAST_LAB_PID} bash
  on ${here.name} holdfast status
  on ${here.name} ovs-ofctl -O OpenFlow13 dump-flows br-int
  on ${far.name} ping ${near.ip}`);
  await new Promise(() => undefined);
}

say("Starting MariaDB, RabbitMQ and neutron-server, in namespaces that end with this command.");
await cloud.start();

say("Starting two compute hosts, each with its own Open vSwitch.");
const [here, there] = await Promise.all([cloud.host(), cloud.host({ agent: "python" })]);
say(`${here.name} runs holdfast, and ${there.name} runs Neutron's Python agent.`);

const groups = [await cloud.group([...lab.OPEN_RULES, { protocol: "icmp" }])];
const pairs: (readonly [lab.Guest, lab.Guest])[] = [];
for (const type of ["vlan", "flat", "vxlan"] as const) {
  const network = await cloud.network(type);
  const [far, near] = await Promise.all([there.guest(network, { groups }), here.guest(network, { groups })]);
  pairs.push([far, near]);
  say(`Booted ${near.ip} on ${here.name} and ${far.ip} on ${there.name}, on a ${type} network.`);
}

const tally = await lab.watch(pairs, async (soFar) => {
  say(
    "Traffic flows: new UDP connections both ways, an open TCP connection, and a stream that the firewall must block.",
  );
  await lab.sleep(1000);

  say("Restarting holdfast.");
  await here.restartAgent();
  say(`Every flow has been replaced. So far: ${describe(soFar())}.`);

  say("Stopping neutron-server.");
  await cloud.server.kill();
  const [before, cookies] = [new Set(await here.allFlows()), await here.cookies()];
  say("Restarting holdfast again, with no server to answer it.");
  await here.restartAgent({ wait: false });
  const [line] = await here.waitLog(/.*holding.*/i);
  say(`Its log says: ${line}`);
  await lab.sleep(5000);
  const written = (await here.allFlows()).filter((flow) => !before.has(flow)).length;
  say(`It has written ${written} flows. So far: ${describe(soFar())}.`);

  say("Bringing neutron-server back.");
  await cloud.server.start();
  await here.agent.until("it to resume", () => here.cookiesGone(cookies));
  say("holdfast has resumed by itself, and has replaced every flow.");
});

console.log(`\nIn all: ${describe(tally)}, ${tally.broken} of ${pairs.length} TCP connections broken.`);
if (process.argv.includes("--keep")) await keep(here, pairs[0]!);
process.exit(tally.lost + tally.leaked + tally.broken === 0 ? 0 : 1);

import { expect } from "chai";
import * as lab from "../lab/index.js";
import { startL3Agent } from "../lab/l3-agent.js";
import { addInterface } from "../lab/router.js";

const PATIENCE = { seconds: 240, everyMs: 500 };

describe("an HA router of Neutron's L3 agent", () => {
  const cloud = lab.useCloud({ server: { DEFAULT: { l3_ha: true, max_l3_agents_per_router: 2 } } });
  let hosts: lab.Host[], agents: lab.Service[], router: lab.Resource, pairs: lab.Pair[];

  const inRouter = (i: number, command: string) =>
    lab.sh(`nsenter --target ${agents[i]!.pid} --mount ip netns exec qrouter-${router.id} ${command}`);
  /** How often each copy has changed its state. */
  const transitions = () => agents.map((agent) => agent.log().match(/transitioned to \w+/g)?.length);
  const stateOf = (agent: lab.Service) =>
    agent
      .log()
      .match(/(?<=transitioned to )\w+/g)
      ?.at(-1);

  /** Returns which copy is the primary, once there is exactly one that is not `other`, and traffic crosses it. */
  async function primary(other = -1): Promise<number> {
    const isSettled = () => {
      const states = agents.map(stateOf);
      return states.toSorted().join() === "backup,primary" && states[other] !== "primary";
    };
    await lab.waitFor("one primary", isSettled, PATIENCE);
    await lab.waitConnected(pairs);
    return agents.map(stateOf).indexOf("primary");
  }

  async function expectNoFailover(action: () => Promise<unknown>): Promise<void> {
    const before = transitions();
    const tally = await lab.watch(pairs, action, { everyMs: 100 });
    lab.expectUndisturbed(tally);
    // A backup takes over after three adverts, and its agent tells of that one more interval later.
    await lab.sleep(10_000);
    expect(transitions()).to.deep.equal(before);
  }

  before("build it under the Python agent", async function () {
    this.timeout(480_000);
    hosts = await Promise.all([cloud.host({ agent: "python" }), cloud.host({ agent: "python" })]);
    agents = await Promise.all(hosts.map((host) => startL3Agent(host, "legacy")));
    const [group, ...networks] = await Promise.all([
      cloud.group(lab.OPEN_RULES),
      cloud.network("vlan"),
      cloud.network("vxlan"),
    ]);
    router = await cloud.create("routers", { ha: true });
    for (const { subnets } of networks) await addInterface(cloud, router, subnets[0]!);
    const boot = async (host: lab.Host, network: lab.Network) => {
      const guest = await host.guest(network, { groups: [group] });
      await guest.run(`ip route add default via ${network.subnets[0]!.gateway_ip}`);
      return guest;
    };
    pairs = await Promise.all(
      hosts.map((host, i) => Promise.all([boot(host, networks[0]), boot(hosts[1 - i]!, networks[1])])),
    );
    await primary();
  });

  it("does not fail over when holdfast takes over both hosts", () =>
    expectNoFailover(async () => {
      for (const host of hosts) await host.restartAgent({ agent: "holdfast" });
    }));

  it("fails over when the primary loses its HA link, and back", async () => {
    for (let round = 0; round < 2; round++) {
      const lost = await primary();
      const link = /ha-[\w-]+/.exec(await inRouter(lost, "ip -brief link"))![0];
      await inRouter(lost, `ip link set ${link} down`);
      expect(await primary(lost)).to.equal(1 - lost);
      await inRouter(lost, `ip link set ${link} up`);
      await expectNoFailover(() => Promise.resolve());
    }
  });

  it("does not fail over when holdfast is restarted or killed", () =>
    expectNoFailover(async () => {
      for (const signal of ["SIGTERM", "SIGKILL"] as const)
        for (const host of hosts) await host.restartAgent({ signal });
    }));
});

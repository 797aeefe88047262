import { writeFileSync } from "node:fs";
import { expect } from "chai";
import { Vswitchd } from "../../src/ovs/openflow/vswitchd.js";
import { Int } from "../../src/pipeline/tables.js";
import * as lab from "../lab/index.js";

const OPEN = { fields: { port_security_enabled: false } };
const VIRTUAL_MAC = "00:00:5e:00:01:07";

describe("guests that fail over", () => {
  const cloud = lab.useCloud();
  let here: lab.Host, there: lab.Host;

  before(async () => {
    [here, there] = await Promise.all([cloud.host({ agent: "python" }), cloud.host()]);
  });

  it("keep the MAC that they have taken, through a take-over and a restart", async () => {
    const network = await cloud.network("vxlan");
    const [first, second, client, far] = await Promise.all(
      [here, here, here, there].map((host) => host.guest(network, OPEN)),
    );
    await first!.silence();
    await second!.silence();
    await new Vswitchd(here.runDir).revalidated();
    await second!.readdress(first!.mac, first!.addresses);
    await second!.run(`arping -U -c 1 -I eth0 ${first!.ip}`);
    const pairs = [client!, far!].map((peer): lab.Pair => [peer, second!]);
    await lab.waitConnected(pairs);

    // It is silent during the take-over, so that only the agent can have placed its MAC.
    await second!.run("ip link set eth0 arp off");
    await here.restartAgent({ agent: "holdfast" });
    const [placed] = (await here.ofctl(`dump-flows br-int table=${Int.learned.id},dl_dst=${first!.mac}`))
      .split("\n")
      .slice(1);
    expect(placed).to.include(`load:0x${(await second!.ofport()).toString(16)}->`);
    await second!.run("ip link set eth0 arp on");

    const deserted = await lab.Capture.start(first!);
    const restart = () => here.restartAgent({ signal: "SIGKILL" });
    lab.expectUndisturbed(await lab.watch(pairs, restart, { filtered: false }));
    expect(deserted.frames.filter(({ destination }) => destination === first!.mac)).to.deep.equal([]);
  });

  it("are reached on a new host before they have sent there", async () => {
    const network = await cloud.network("vlan");
    const [client, guest] = await Promise.all([here.guest(network, OPEN), there.guest(network, OPEN)]);
    await lab.waitConnected([[client, guest]]);
    await guest.unplug();
    await guest.update({ "binding:host_id": here.name });
    const moved = await lab.Guest.boot(here, guest.port);
    await moved.run("sysctl net.ipv6.conf.eth0.disable_ipv6=1");
    await client.know(moved);
    await moved.plug();
    expect((await here.holdfast("wait-port", moved.id)).exitCode).to.equal(0);
    expect(await lab.answers(client, moved, { seconds: 10 })).to.equal(true);
  });

  it("share a virtual MAC under keepalived, on one host and on two, and a restart moves nothing", async () => {
    const network = await cloud.network("vxlan");
    const address = network.subnets[0]!.cidr.replace("0.0/16", "255.77");
    const groups = [await cloud.group([...lab.OPEN_RULES, { protocol: "vrrp" }])];
    const routers = await Promise.all([here, here, there].map((host) => host.guest(network, { groups })));
    const clients = await Promise.all([here, there].map((host) => host.guest(network, { groups })));
    for (const router of routers) {
      // Its adverts come from the virtual MAC and its own address, and its answers from either MAC.
      const pairs = [address, router.ip].map((ip_address) => ({ ip_address, mac_address: VIRTUAL_MAC }));
      await router.run("sysctl net.ipv4.conf.eth0.arp_announce=2");
      await router.update({ allowed_address_pairs: [...pairs, { ip_address: address }] });
    }
    for (const router of routers) {
      const listed = () => router.host.countFlows("br-int", `table=${Int.source.id},dl_src=${VIRTUAL_MAC}`);
      await router.host.agent.until("the pairs", async () => (await listed()) > 0);
    }
    const daemons = routers.map((router, rank) => keepalived(router, address, 200 - 50 * rank));
    const ask = (client: lab.Guest) => client.attempt(`ping -c 1 -W 1 ${address}`);
    await cloud.rule(groups[0]!, { protocol: "icmp" });

    for (const [rank, daemon] of daemons.entries()) {
      if (rank === 0) for (const each of daemons) await each.start().waitLog(/Entering BACKUP STATE/);
      await daemon.waitLog(/Entering MASTER STATE(?![^]*Entering BACKUP)/);
      for (const backup of daemons.slice(rank + 1))
        await backup.waitLog(/Entering BACKUP STATE(?![^]*Entering MASTER)/);
      for (const client of clients) {
        await lab.waitFor(`an answer from router ${rank}`, async () => (await ask(client)).exitCode === 0);
        expect(await client.run(`ip neighbour show ${address}`)).to.include(VIRTUAL_MAC);
      }
      if (rank === 1) {
        const changes = () => daemons.map((each) => each.log().split("Entering").length);
        const before = changes();
        for (const host of [here, there]) await host.restartAgent({ signal: "SIGKILL" });
        for (const client of clients) expect((await ask(client)).exitCode).to.equal(0);
        expect(changes()).to.deep.equal(before);
      }
      await daemon.stop();
    }
  });
});

function keepalived(guest: lab.Guest, address: string, priority: number): lab.Service {
  const folder = lab.scratch(guest.name);
  writeFileSync(
    `${folder}/keepalived.conf`,
    `vrrp_instance gateway {
      interface eth0
      use_vmac
      virtual_router_id 7
      priority ${priority}
      advert_int 1
      virtual_ipaddress {
        ${address}/32
      }
    }\n`,
  );
  const files = ["-f", `${folder}/keepalived.conf`, "-p", `${folder}/pid`, "-r", `${folder}/vrrp.pid`];
  return guest.service("keepalived", ["keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", ...files]);
}

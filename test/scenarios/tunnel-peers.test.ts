import { expect } from "chai";
import * as lab from "../lab/index.js";

const tableSent: lab.Choice = (message) =>
  lab.castOf("add_fdb_entries")(message) && !message.exchange.endsWith("_fanout");

async function peersOf(host: lab.Host): Promise<string> {
  const options = await host.vsctl("--bare --columns=options find Interface type=vxlan");
  return [...options.matchAll(/remote_ip=(\S+)/g)]
    .map(([, peer]) => peer)
    .sort()
    .join();
}

function waitPeers(host: lab.Host, ...peers: string[]) {
  return lab.waitFor(
    `${host.name} to have the peers ${peers}`,
    async () => (await peersOf(host)) === peers.sort().join(),
  );
}

/** Sends numbered broadcasts, and counts the copies of each that every listener gets. */
async function countBroadcasts(sender: lab.Guest, listeners: lab.Guest[], action: () => Promise<unknown>) {
  const [tap, ...captures] = await Promise.all([sender, ...listeners].map((guest) => lab.Capture.start(guest)));
  const frame = (n: number) =>
    lab.buildFrame({ source: sender.port.mac_address, payload: Buffer.from(`${n}`.padEnd(46)) });
  const heard = ({ frames }: lab.Capture) =>
    frames.filter(({ ethertype }) => ethertype === 0x88b5).map(({ payload }) => Number(payload.toString()));
  let sent = 0;
  const timer = setInterval(() => tap!.send(frame(sent++)), 20);
  try {
    await action();
  } finally {
    clearInterval(timer);
  }
  tap!.send(frame(sent++));
  await lab.waitFor("the last broadcast", () => captures.every((capture) => heard(capture).includes(sent - 1)));
  await Promise.all([tap!, ...captures].map((capture) => capture.stop()));
  for (const capture of captures) expect(heard(capture).sort((a, b) => a - b)).to.deep.equal([...Array(sent).keys()]);
}

const OPEN = { fields: { port_security_enabled: false } };

describe("tunnel peers with l2population", () => {
  const cloud = lab.useCloud();
  let hosts: lab.Host[], here: lab.Host, network: lab.Network, guests: lab.Guest[];

  before(async () => {
    hosts = await Promise.all([cloud.host({ proxy: true }), cloud.host(), cloud.host()]);
    here = hosts[0]!;
    network = await cloud.network("vxlan");
    guests = await Promise.all(hosts.map((host) => host.guest(network, OPEN)));
    await lab.waitConnected([
      [guests[0]!, guests[1]!],
      [guests[0]!, guests[2]!],
      [guests[1]!, guests[2]!],
    ]);
    await Promise.all(hosts.map((host) => lab.waitSettled(host, guests)));
  });

  it("stay through a restart until the network's table has come, and no broadcast is lost or doubled", async () => {
    const flows = await here.allFlows({ cookies: false });
    const pairs = guests.slice(1).map((far) => [far, guests[0]!] as const);
    const restart = async () => {
      await here.agent.stop();
      const held = here.proxy.hold(tableSent);
      await here.restartAgent();
      await held.waitCaught();
      expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
      held.release();
      await here.waitLog(/In sync/);
      for (const signal of ["SIGTERM", "SIGKILL", "SIGKILL"] as const) await here.restartAgent({ signal });
    };
    lab.expectUndisturbed(
      await lab.watch(pairs, () => countBroadcasts(guests[0]!, guests.slice(1), restart), { filtered: false }),
    );
    expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
  });

  it("meet no hidden flow of in-band control", async () => {
    for (const bridge of ["br-int", "br-tun", "br-provider"]) {
      expect(await here.appctl(`bridge/dump-flows ${bridge}`))
        .to.include("actions=")
        .and.not.match(/priority=18\d{4}/);
    }
  });

  it("stay when the server fails to send the table, which is asked for again", async () => {
    const flows = await here.allFlows({ cookies: false });
    await here.agent.stop();
    const dropped = here.proxy.drop(tableSent);
    await here.restartAgent();
    await dropped.waitCaught(2);
    expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
    dropped.release();
    await here.waitLog(/In sync/);
  });

  it("are asked for when several ports of a new network come up at once", async () => {
    const fresh = await cloud.network("vxlan");
    const far = await hosts[1]!.guest(fresh, OPEN);
    const trio = await Promise.all([1, 2, 3].map(() => here.guest(fresh, { ...OPEN, plug: false })));
    await here.vsctl("", ...trio.flatMap(({ port }) => lab.plugClause(port)));
    await lab.waitFor("the mark", () => trio[2]!.externalId("holdfast-installed"));
    await lab.waitAnswers(trio[2]!, far);
    await countBroadcasts(trio[2]!, [far], async () => {});
    for (const guest of [far, ...trio]) await cloud.delete("ports", guest);
  });

  it("stay for the network's last guest, which is plugged again while the server is down", async () => {
    const [guest, far] = [guests[0]!, guests[1]!];
    const vlan = await guest.tag();
    await cloud.server.kill();
    await guest.unplug();
    await lab.waitFor("its network to leave", async () => (await here.countFlows("br-tun", `dl_vlan=${vlan}`)) === 0);
    await guest.plug();
    await lab.waitFor("the mark", () => guest.externalId("holdfast-installed"));
    await lab.waitConnected([[guest, far]]);
    await cloud.server.start();
    await lab.waitFor("its report", async () => (await guest.externalId("holdfast-reported"))?.includes(" up "));
    await lab.waitInSync(here);
    await lab.waitConnected([[guest, far]]);
  });

  it("go if they left while the agent was stopped, even the last, whose table is never sent", async () => {
    await here.agent.stop();
    await cloud.delete("ports", guests[2]!);
    here.startAgent();
    await waitPeers(here, hosts[1]!.localIp);

    await here.agent.stop();
    await cloud.delete("ports", guests[1]!);
    here.startAgent();
    await waitPeers(here);
    expect(await here.flows("br-tun", "table=20")).to.have.length(1);
  });
});

for (const l2_population of [true, false]) {
  describe(`a host that changes its local_ip, l2population ${l2_population ? "on" : "off"}`, () => {
    const cloud = lab.useCloud();

    async function renumber(host: lab.Host, address: string) {
      await host.agent.stop();
      await host.run(`ip address flush dev br-underlay`);
      await host.run(`ip address add ${address}/24 dev br-underlay`);
      host.configure({ ovs: { local_ip: address } });
      host.startAgent();
      await host.waitLog(/In sync/);
    }

    it("is followed by its peers, also when another takes its old address or they were stopped", async () => {
      const options = { config: { agent: { l2_population, arp_responder: l2_population } } };
      const [a, b, c] = await Promise.all([cloud.host(options), cloud.host(options), cloud.host(options)]);
      const network = await cloud.network("vxlan");
      const [onA, onB, onC] = await Promise.all([
        a.guest(network, OPEN),
        b.guest(network, OPEN),
        c.guest(network, OPEN),
      ]);
      await waitPeers(a, b.localIp, c.localIp);

      await renumber(b, "198.51.100.251");
      await waitPeers(a, "198.51.100.251", c.localIp);
      await lab.waitConnected([[onA, onB]]);

      await a.agent.stop();
      await renumber(c, b.localIp);
      a.startAgent();
      await waitPeers(a, "198.51.100.251", b.localIp);
      await waitPeers(b, a.localIp, b.localIp);
      // The switches' own neighbour caches still hold the address's last owner.
      for (const host of [a, b]) await host.appctl("tnl/neigh/flush");
      await lab.waitConnected([
        [onA, onC],
        [onB, onC],
      ]);

      await c.agent.stop();
      await cloud.delete("ports", onC);
      await cloud.delete("agents", await c.cloud.list("agents", `host=${c.name}`).then(([agent]) => agent!));
      // Before 2025.1 the server keeps a deleted agent's endpoint, and only l2population can tell that it is unused.
      await (l2_population || lab.RELEASE !== "zed"
        ? waitPeers(a, "198.51.100.251")
        : waitPeers(a, "198.51.100.251", b.localIp));
    });
  });
}

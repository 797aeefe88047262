import { expect } from "chai";
import * as lab from "../lab/index.js";
import { startL3Agent } from "../lab/l3-agent.js";

const config = { agent: { enable_distributed_routing: true } };
const TYPES = ["vlan", "flat", "vxlan"] as const;
const [IPV4, ARP, IPV6] = [0x0800, 0x0806, 0x86dd];
/** An L3 agent takes many seconds for one router. */
const PATIENCE = { seconds: 240, everyMs: 500 };
const everyMs = 100;

const over6 = ({ name, ip6 }: lab.Guest) => ({ name, ip: ip6 });
const hex = (ip: string) => Buffer.from(ip.split(".").map(Number)).toString("hex");

/** A broadcast that a guest's filter lets out. The address that it asks for is its number. */
function numberedArp(guest: lab.Guest, number: number): Buffer {
  const sender = guest.mac.replaceAll(":", "") + hex(guest.ip);
  const payload = `0001080006040001${sender}000000000000${hex(`203.0.${number >> 8}.${number & 0xff}`)}`;
  return lab.buildFrame({ source: guest.mac, ethertype: ARP, payload: Buffer.from(payload, "hex") });
}

function numbersIn({ frames }: lab.Capture): number[] {
  const ours = frames.filter(({ ethertype, payload }) => ethertype === ARP && payload[24] === 203);
  return ours.map(({ payload }) => payload.readUInt16BE(26));
}

/** Calls `send` with 0, 1, 2 and so on while `action` runs, and returns how often. */
async function repeating(send: (number: number) => void, action: () => Promise<unknown>): Promise<number> {
  let sent = 0;
  const timer = setInterval(() => send(sent++), 20);
  await action().finally(() => clearInterval(timer));
  return sent;
}

describe("distributed routing", () => {
  const cloud = lab.useCloud();
  /** holdfast, with the router's SNAT, and the Python agent. */
  let here: lab.Host, there: lab.Host;
  let group: lab.Resource;
  let networks: lab.Network[];
  /** One guest on each network. */
  let near: lab.Guest[], far: lab.Guest[];
  let outside: lab.Outside;
  /** The first guest here, by its floating address. */
  let floating: { name: string; ip: string };
  /** Questions cross on the second guest's network and answers on the first's, so each type is used both ways. */
  let eastWest: lab.Pair[];
  let gateways: lab.Port[];

  async function boot(host: lab.Host, network: lab.Network): Promise<lab.Guest> {
    const guest = await host.guest(network, { groups: [group], wait: false });
    // The router redirects a guest to its SNAT port, which would then be used in place of a later floating address.
    await guest.sh(`
      for device in all eth0; do echo 0 >/proc/sys/net/ipv4/conf/$device/accept_redirects; done
      ${network.subnets.map(({ gateway_ip }) => `ip route add default via ${gateway_ip}`).join("\n")}`);
    return guest;
  }

  /** The Python agent reports a port only when it has written all of its flows. */
  async function routerActiveOn({ name }: lab.Host): Promise<void> {
    const query = `select count(*) from ml2_distributed_port_bindings where host = '${name}' and status = 'ACTIVE'`;
    const active = async () => Number(await cloud.database.sql(query)) === gateways.length;
    await lab.waitFor(`the router's ports to be ACTIVE on ${name}`, active, PATIENCE);
  }

  const dvrMacOf = async ({ name }: lab.Host) =>
    (await cloud.database.sql(`select mac_address from dvr_host_macs where host = '${name}'`))
      .toLowerCase()
      .replaceAll("-", ":");

  /** The source MACs of the echoes that `asker` gets. */
  async function sourcesSeenBy(asker: lab.Guest, target: string, ethertype: number): Promise<string[]> {
    const capture = await lab.Capture.start(asker);
    await lab.waitAnswers(asker, target);
    const [protocolAt, portAt] = ethertype === IPV4 ? [9, 20] : [6, 40];
    const echoes = () =>
      capture.frames.filter(
        ({ ethertype: type, payload }) =>
          type === ethertype && payload[protocolAt] === 17 && payload.readUInt16BE(portAt) === lab.OPEN_PORT,
      );
    await lab.waitFor("the echo to be captured", () => echoes().length > 0);
    await capture.stop();
    return [...new Set(echoes().map(({ source }) => source))];
  }

  const gatewayOf = (subnet: lab.Subnet) =>
    gateways.find(({ fixed_ips }) => fixed_ips.some(({ subnet_id }) => subnet_id === subnet.id))!.mac_address;

  /** East-west, floating addresses and SNAT, all at once. */
  async function expectUndisturbedBy(action: () => Promise<unknown>): Promise<void> {
    const pairs = [...eastWest, [outside, floating] as const];
    const translated = [near[1]!, ...far];
    for (const guest of translated) await lab.waitAnswers(guest, outside);
    const streams = translated.map((guest) => new lab.Stream(guest, outside, { everyMs }));
    const tally = await lab.watch(pairs, action, { everyMs });
    const counts = await Promise.all(streams.map((stream) => stream.stop()));
    lab.expectUndisturbed(tally);
    expect(tally.duplicates, "duplicates").to.equal(0);
    const times = streams.map(({ lostAt }) => lostAt[0]?.toISOString());
    expect(
      counts.map(({ lost }) => lost),
      `lost through SNAT, from ${times.join()}`,
    ).to.deep.equal(counts.map(() => 0));
  }

  let latecomer: Promise<{ host: lab.Host; guests: lab.Guest[] }> | undefined;
  /** A third host, with holdfast and two physical networks, but without the router. */
  const third = () =>
    (latecomer ??= (async () => {
      const host = await cloud.host({ config, physnets: ["physnet1", "physnet2"] });
      const guests = await Promise.all(networks.map((network) => boot(host, network)));
      await cloud.waitStatus(guests, "ACTIVE");
      return { host, guests };
    })());

  /** The Python agent comes when holdfast is in sync, which therefore knows its DVR MAC from an announcement alone. */
  async function startHosts(): Promise<void> {
    here = await cloud.host({ config });
    await here.waitLog(/In sync/);
    there = await cloud.host({ agent: "python", config });
  }

  async function buildRouter(): Promise<lab.Network> {
    const external = await cloud.network("vlan", { fields: { "router:external": true } });
    networks = await Promise.all(TYPES.map((type) => cloud.network(type, { ipv6: true })));
    // The gateway comes first: added later, Neutron fails to make SNAT ports for several IPv6 networks.
    const fields = { distributed: true, external_gateway_info: { network_id: external.id } };
    const router = await cloud.create("routers", fields);
    for (const { id } of networks.flatMap(({ subnets }) => subnets)) {
      await cloud.request("PUT", `routers/${router.id}/add_router_interface`, { subnet_id: id });
    }
    gateways = await cloud.list<lab.Port>("ports", "device_owner=network:router_interface_distributed");
    return external;
  }

  before("build a router across two hosts", async function () {
    this.timeout(480_000);
    const [external] = await Promise.all([buildRouter(), startHosts()]);
    group = await cloud.group(
      ["IPv4", "IPv6"].flatMap((ethertype) => lab.OPEN_RULES.map((rule) => ({ ...rule, ethertype }))),
    );
    const bootAll = (host: lab.Host) => Promise.all(networks.map((network) => boot(host, network)));
    [near, far, outside] = await Promise.all([bootAll(here), bootAll(there), lab.Outside.on(external)]);
    const { name, id, ip } = near[0]!;
    const fields = { floating_network_id: external.id, port_id: id, fixed_ip_address: ip };
    floating = { name, ip: (await cloud.create("floatingips", fields)).floating_ip_address as string };
    const agents = await Promise.all([startL3Agent(here, "dvr_snat"), startL3Agent(there, "dvr")]);
    for (const agent of agents) await agent.waitLog(/Finished a router update/, PATIENCE);
    for (const host of [here, there]) await routerActiveOn(host);
    eastWest = far.flatMap((from, i): lab.Pair[] => {
      const to = near[(i + 1) % near.length]!;
      return [
        [from, to],
        [over6(from), over6(to)],
      ];
    });
    await lab.waitConnected(eastWest);
  });

  it("routes both families on VLAN, flat and VXLAN networks, and a guest sees its gateway's MAC", async () => {
    for (const [i, guest] of near.entries()) {
      const [peer, [four, six]] = [far[(i + 1) % far.length]!, networks[i]!.subnets];
      expect(await sourcesSeenBy(guest, peer.ip, IPV4), TYPES[i]).to.deep.equal([gatewayOf(four!)]);
      expect(await sourcesSeenBy(guest, peer.ip6, IPV6), TYPES[i]).to.deep.equal([gatewayOf(six!)]);
    }
  });

  it("keeps the routers' MACs off the wire", async () => {
    const wire = await lab.Capture.start(there, "eth1");
    await lab.waitConnected(eastWest);
    const own = await dvrMacOf(here);
    await lab.waitFor("a frame from the DVR MAC", () => wire.frames.some(({ source }) => source === own));
    const macs = (await wire.stop()).flatMap(({ source, destination }) => [source, destination]);
    expect(gateways.map(({ mac_address }) => mac_address).filter((mac) => macs.includes(mac))).to.deep.equal([]);
  });

  it("reaches a machine outside through SNAT, and is reached through a floating address", async () => {
    for (const guest of [...near, ...far]) await lab.waitAnswers(guest, outside);
    await lab.waitAnswers(outside, floating);
  });

  it("judges routed traffic by the security groups", async () => {
    const port = lab.CLOSED_PORT;
    const pairs = [...eastWest, [outside, floating] as const];
    await lab.waitConnected(pairs);
    expect(await Promise.all(pairs.map(([a, b]) => lab.answers(a, b, { port })))).to.not.include(true);
  });

  it("loses nothing when it restarts with the server down, and recovers unaided", async () => {
    await expectUndisturbedBy(async () => {
      const [flows, cookies] = [await here.allFlows(), await here.cookies()];
      await cloud.server.kill();
      for (const signal of ["SIGTERM", "SIGKILL"] as const) {
        await here.restartAgent({ signal, wait: false });
        await here.waitLog(/waiting for the server/);
      }
      expect(await here.allFlows()).to.deep.equal(flows);
      await cloud.server.start();
      await here.agent.until("the old cookies to go", () => here.cookiesGone(cookies));
      await here.waitLog(/In sync/);
    });
  });

  it("loses nothing in a hand-back to the Python agent, nor in the take-over from it", async () => {
    await expectUndisturbedBy(async () => {
      await here.restartAgent({ agent: "python" });
      await here.waitLog(/Agent rpc_loop - iteration:1 completed/);
      await here.restartAgent({ agent: "holdfast", signal: "SIGKILL" });
      await here.waitLog(/In sync/);
    });
  });

  it("routes again after ovs-vswitchd restarts", async () => {
    const flows = await here.allFlows({ cookies: false });
    await here.vswitchd.kill();
    await here.startVswitchd();
    await lab.waitConnected([...eastWest, [outside, floating]]);
    await lab.waitAnswers(far[2]!, outside);
    expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
  });

  it("takes in a host that joins later, whose guests get routed frames before it has the router", async () => {
    const { host, guests } = await third();
    const mac = await dvrMacOf(host);
    for (const other of [here, there]) {
      const knows = async () => (await other.countFlows("br-provider", `dl_src=${mac}`)) === 1;
      await lab.waitFor(`${other.name} to know the new DVR MAC`, knows);
    }
    const streams = guests.map((guest, i) => new lab.Stream(near[(i + 1) % near.length]!, guest, { seconds: 0.1 }));
    await lab.waitFor("routed frames to arrive", () => streams.every(({ counts }) => counts.arrived > 0));
    await Promise.all(streams.map((stream) => stream.stop()));
  });

  it("delivers each broadcast once across restarts, which change nothing but cookies", async () => {
    const { guests } = await third();
    await lab.waitConnected(guests.flatMap((guest, i) => [near, far].map((side): lab.Pair => [guest, side[i]!])));
    const senders = await Promise.all(far.map((guest) => lab.Capture.start(guest)));
    const listeners = await Promise.all([...near, ...guests].map((guest) => lab.Capture.start(guest)));
    const flows = await here.allFlows({ cookies: false });
    const sent = await repeating(
      (number) => senders.forEach((sender, i) => sender.send(numberedArp(far[i]!, number))),
      async () => {
        for (let round = 0; round < 6; round++) await here.restartAgent({ signal: round % 2 ? "SIGTERM" : "SIGKILL" });
        await here.waitLog(/In sync/);
      },
    );
    for (const listener of listeners) {
      await lab.waitFor("the last broadcast", () => numbersIn(listener).includes(sent - 1));
      const numbers = numbersIn(listener);
      expect({ heard: numbers.length, distinct: new Set(numbers).size }).to.deep.equal({ heard: sent, distinct: sent });
    }
    await Promise.all([...senders, ...listeners].map((capture) => capture.stop()));
    expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
    for (const bridge of ["br-int", "br-tun", "br-provider"]) {
      expect(await here.appctl(`bridge/dump-flows ${bridge}`), "in-band flows").to.not.match(/priority=180\d{3}/);
    }
  });

  it("lets nothing cross between two physical networks on a cold start", async () => {
    const { host, guests: onFirst } = await third();
    const second = await cloud.network("flat", { physnet: "physnet2" });
    const guests = [onFirst[TYPES.indexOf("flat")]!, await host.guest(second, { groups: [group] })];
    const [sources, wires] = [["02:00:00:00:01:01", "02:00:00:00:01:02"], [] as lab.Capture[]];
    for (const physnet of ["physnet1", "physnet2"] as const) {
      const machine = await lab.Namespace.create(`on-${physnet}`);
      await machine.cable("eth0", physnet);
      wires.push(await lab.Capture.start(machine));
    }
    const hears = ({ frames }: lab.Capture, i: number) => frames.some(({ source }) => source === sources[i]);

    await repeating(
      () => wires.forEach((wire, i) => wire.send(lab.buildFrame({ source: sources[i]! }))),
      async () => {
        await host.agent.kill();
        await host.vswitchd.kill();
        const inside = await Promise.all(guests.map((guest) => lab.Capture.start(guest)));
        cloud.server.service.signalAll("SIGSTOP");
        try {
          await host.startVswitchd();
          host.startAgent();
          await lab.waitFor("the empty bridges to be opened", async () => (await host.countFlows("br-provider2")) > 0);
        } finally {
          cloud.server.service.signalAll("SIGCONT");
        }
        await host.waitLog(/In sync/);
        await lab.waitFor("each guest to hear its own network", () => inside.every(hears));
        expect([hears(inside[0]!, 1), hears(inside[1]!, 0)]).to.deep.equal([false, false]);
      },
    );
    expect([hears(wires[0]!, 1), hears(wires[1]!, 0)]).to.deep.equal([false, false]);
    await Promise.all(wires.map((wire) => wire.stop()));
  });
});

import { expect } from "chai";
import * as lab from "../lab/index.js";
import { RoutedScene } from "../lab/routed-scene.js";
import { dvrMacOf } from "../lab/router.js";

const config = { agent: { enable_distributed_routing: true } };
const TYPES = ["vlan", "flat", "vxlan"] as const;
const ARP = 0x0806;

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
  let scene: RoutedScene;
  /** holdfast, and the Python agent. */
  let here: lab.Host, there: lab.Host;
  let networks: lab.Network[];
  let near: lab.Guest[], far: lab.Guest[];
  let outside: lab.Outside;
  let floating: RoutedScene["floating"];
  let eastWest: lab.Pair[];

  let latecomer: Promise<{ host: lab.Host; guests: lab.Guest[] }> | undefined;
  /** A third host, with holdfast and two physical networks, but without the router. */
  const third = () =>
    (latecomer ??= (async () => {
      const host = await cloud.host({ config, physnets: ["physnet1", "physnet2"] });
      const guests = await Promise.all(networks.map((network) => scene.boot(host, network)));
      await cloud.waitStatus(guests, "ACTIVE");
      return { host, guests };
    })());

  before("build a router across two hosts", async function () {
    this.timeout(480_000);
    scene = await RoutedScene.build(TYPES, "python", config);
    ({ here, there, networks, near, far, outside, floating, eastWest } = scene);
  });

  it("routes both families on VLAN, flat and VXLAN networks, and a guest sees its gateway's MAC", () =>
    scene.expectGatewayMacs());

  it("keeps the routers' MACs off the wire", async () => {
    const wire = await lab.Capture.start(there, "eth1");
    await lab.waitConnected(eastWest);
    const own = await dvrMacOf(here);
    await lab.waitFor("a frame from the DVR MAC", () => wire.frames.some(({ source }) => source === own));
    const macs = (await wire.stop()).flatMap(({ source, destination }) => [source, destination]);
    expect(scene.gateways.map(({ mac_address }) => mac_address).filter((mac) => macs.includes(mac))).to.deep.equal([]);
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
    await scene.expectUndisturbedBy(async () => {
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
    await scene.expectUndisturbedBy(async () => {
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
    const guests = [onFirst[TYPES.indexOf("flat")]!, await host.guest(second, { groups: [scene.group] })];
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

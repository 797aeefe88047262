import { expect } from "chai";
import type { Ip } from "../../src/model/values.js";
import { ANY_LEARNED } from "../../src/ovs/openflow/actions.js";
import { Vswitchd } from "../../src/ovs/openflow/vswitchd.js";
import { Int, Tun } from "../../src/pipeline/tables.js";
import { tunnelName } from "../../src/features/tunnels/rows.js";
import type { FlowLine } from "../../src/control/shapes.js";
import * as lab from "../lab/index.js";

const QUOTA = 100;
const OPEN = { fields: { port_security_enabled: false } };
const RELEASED_COOKIE = "0x686f6c646c65726e";

const macOf = (number: number): string => `0200${number.toString(16).padStart(8, "0")}`.replace(/..(?!$)/g, "$&:");

describe("MAC learning, with no l2population and a small table", () => {
  const cloud = lab.useCloud();
  const wires = new Map<lab.Guest, lab.Capture>();
  const [QUIET_MAC, NOISY_MAC, REMOTE_MAC] = [macOf(1), macOf(2), macOf(3)];
  let hosts: readonly [lab.Host, lab.Host, lab.Host];
  let here: lab.Host, noisyNetwork: lab.Network;
  let noisy: Record<"flooder" | "neighbour" | "far" | "farther", lab.Guest>;
  let quiet: Record<"first" | "second" | "far", lab.Guest>;
  let macs = 0x1000;

  const send = (from: lab.Guest, source: string, destination?: string): void =>
    wires.get(from)!.send(lab.buildFrame({ source, destination }));
  const learnedOnInt = async (guest: lab.Guest): Promise<number> =>
    here.countFlows("br-int", `table=${Int.learned.id},reg6=${await guest.tag()}`);
  const learnedOnTun = async (guest: lab.Guest, { id } = Tun.unicast): Promise<number> =>
    here.countFlows("br-tun", `table=${id},${ANY_LEARNED},vlan_tci=${await guest.tag()}/0xfff`);

  async function tunnelFrom({ host }: lab.Guest): Promise<string> {
    const ofport = await here.ofport(tunnelName("vxlan", host.localIp as Ip));
    return `in_port=${ofport},tun_id=${noisyNetwork.segment}`;
  }

  /** Until `to` has heard a frame with this source and destination. */
  async function deliver(from: lab.Guest, to: lab.Guest, source: string, destination = lab.BROADCAST): Promise<void> {
    const { frames } = wires.get(to)!;
    frames.length = 0;
    await lab.waitFor(`${to.name} to hear a frame for ${destination}`, () => {
      send(from, source, destination);
      return frames.some((frame) => frame.source === source && frame.destination === destination);
    });
  }

  /** Each of `senders` in turn sends from the same 400 new MACs, in bursts that no buffer drops. */
  async function flood(senders: lab.Guest[], listener: lab.Guest): Promise<void> {
    for (let burst = 0; burst < 8; burst++) {
      const sources = Array.from({ length: 50 }, () => macOf(macs++));
      for (const sender of senders) {
        for (const source of sources) send(sender, source);
        await deliver(sender, listener, sources.at(-1)!);
      }
    }
  }

  /** The guest announces the MAC, as after a fail-over, and `peer` reaches it there. */
  async function follows(mac: string, guest: lab.Guest, peer: lab.Guest): Promise<void> {
    // The switch learns from cached frames up to a round later, which would put the MAC back where it last sent from.
    await Promise.all(hosts.map(({ runDir }) => new Vswitchd(runDir).revalidated()));
    await deliver(guest, peer, mac);
    await deliver(peer, guest, peer.mac, mac);
  }

  before(async () => {
    const config = { agent: { l2_population: false, arp_responder: false }, ovs: { bridge_mac_table_size: QUOTA } };
    hosts = await Promise.all([cloud.host({ config }), cloud.host({ config }), cloud.host({ config })]);
    const [, there, third] = hosts;
    here = hosts[0];
    const [a, b] = [await cloud.network("vxlan"), await cloud.network("vxlan")];
    const [flooder, neighbour, far, farther, first, second, quietFar] = await Promise.all([
      here.guest(a, OPEN),
      here.guest(a, OPEN),
      there.guest(a, OPEN),
      third.guest(a, OPEN),
      here.guest(b, OPEN),
      here.guest(b, OPEN),
      there.guest(b, OPEN),
    ]);
    noisyNetwork = a;
    noisy = { flooder, neighbour, far, farther };
    quiet = { first, second, far: quietFar };
    for (const guest of [...Object.values(noisy), ...Object.values(quiet)])
      wires.set(guest, await lab.Capture.start(guest));
    await follows(flooder.mac, flooder, neighbour);
    await follows(QUIET_MAC, quiet.far, quiet.second);
    for (const mac of [NOISY_MAC, REMOTE_MAC]) await follows(mac, far, neighbour);
  });

  it("bounds what another host floods in, and leaves room for this host's ports", async () => {
    await flood([noisy.far], noisy.neighbour);
    expect(await learnedOnTun(noisy.neighbour)).to.equal(QUOTA);
    // One more stops the attempts for a while.
    expect(await learnedOnTun(noisy.neighbour, Tun.learnedSources)).to.be.within(QUOTA, QUOTA + 1);
    expect(await learnedOnInt(noisy.neighbour)).to.equal(QUOTA * 0.75);
  });

  it("bounds what guests flood, also if they hand their MACs on", async () => {
    await flood([noisy.flooder, noisy.neighbour], noisy.far);
    expect(await learnedOnInt(noisy.flooder)).to.equal(QUOTA);
  });

  it("does not count a full network's flows again for each new MAC", async () => {
    for (const [bridge, sender, listener] of [
      ["br-int", noisy.flooder, noisy.far],
      ["br-tun", noisy.far, noisy.flooder],
    ] as const) {
      const entry = bridge === "br-int" ? `in_port=${await sender.ofport()}` : await tunnelFrom(sender);
      await lab.waitFor(`${bridge} to pass a new MAC by`, async () => {
        await deliver(sender, listener, macOf(macs++));
        const trace = await here.trace(bridge, `${entry},dl_src=${macOf(macs++)},dl_dst=${lab.BROADCAST}`);
        return trace.includes(`${Int.forward.id}. `) && !trace.includes("limit=");
      });
    }
  });

  it("follows a MAC of another network, and learns that network's new ones", async () => {
    await follows(QUIET_MAC, quiet.first, quiet.second);
    const fresh = macOf(macs++);
    await follows(fresh, quiet.far, quiet.second);
    for (const bridge of ["br-int", "br-tun"])
      expect(await here.countFlows(bridge, `${ANY_LEARNED},dl_dst=${fresh}`), bridge).to.equal(1);
  });

  it("follows a MAC of the full network to this host, between its ports, away, and between other hosts", async () => {
    await follows(NOISY_MAC, noisy.flooder, noisy.neighbour);
    await follows(NOISY_MAC, noisy.neighbour, noisy.flooder);
    await follows(NOISY_MAC, noisy.far, noisy.flooder);
    await follows(REMOTE_MAC, noisy.farther, noisy.neighbour);
    expect([await learnedOnInt(noisy.flooder), await learnedOnTun(noisy.flooder)]).to.deep.equal([QUOTA, QUOTA]);
  });

  it("reaches a MAC of the full network that it could not learn", async () => {
    const fresh = macOf(macs++);
    for (const guest of [noisy.flooder, noisy.farther]) await follows(fresh, guest, noisy.neighbour);
  });

  it("keeps what this and the last release have learned through a restart, and calls none of it foreign", async () => {
    const [mac, vlan] = [macOf(macs++), await noisy.flooder.tag()];
    const head = `cookie=${RELEASED_COOKIE},hard_timeout=300,dl_dst=${mac}`;
    const toFlooder = `load:${await noisy.flooder.ofport()}->reg7[0..15]`;
    await here.ofctl("add-flow br-int", `${head},table=121,priority=10,reg6=${vlan},actions=${toFlooder}`);
    await here.restartAgent({ signal: "SIGKILL" });
    await lab.waitInSync(here);
    expect([await learnedOnInt(noisy.flooder), await learnedOnTun(noisy.flooder)]).to.deep.equal([QUOTA + 1, QUOTA]);
    const { flows } = JSON.parse((await here.holdfast("flows", "--json")).stdout) as { flows: FlowLine[] };
    expect(new Set(flows.map(({ kind }) => kind))).to.deep.equal(new Set(["own", "learned"]));
    await follows(mac, noisy.neighbour, noisy.far);
  });

  it("forgets a network that leaves, and no other", async () => {
    const vlan = await quiet.first.tag();
    const head = `cookie=${RELEASED_COOKIE},hard_timeout=300,dl_dst=${macOf(macs++)}`;
    await here.ofctl("add-flow br-int", `${head},table=121,priority=10,reg6=${vlan},actions=load:1->reg7[0..15]`);
    await here.ofctl("add-flow br-tun", `${head},table=20,priority=1,vlan_tci=${vlan}/0xfff,actions=output:1`);
    for (const guest of [quiet.first, quiet.second]) await guest.unplug();
    const left = async (): Promise<number> =>
      (await here.countFlows("br-int", `reg6=${vlan}`)) + (await here.countFlows("br-tun", `vlan_tci=${vlan}/0xfff`));
    await lab.waitFor("its flows to go", async () => (await left()) === 0);
    expect(await learnedOnTun(noisy.flooder)).to.equal(QUOTA);
  });
});

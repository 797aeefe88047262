import { expect } from "chai";
import * as lab from "../lab/index.js";

const TUNNELS = ["vxlan", "gre", "geneve"] as const;

/** UDP both ways and TCP get through, and nothing reaches the second guest's closed port. */
async function expectFilteredLink(pair: lab.Pair) {
  lab.expectUndisturbed(await lab.watch([pair], () => Promise.resolve()));
}

describe("a host with l2population", () => {
  const cloud = lab.useCloud();
  const types = ["vlan", "flat", ...TUNNELS] as const;
  let scene: lab.Scene, here: lab.Host, vlan: lab.Network, far: lab.Guest, groups: lab.Resource[];

  before(async () => {
    const config = { agent: { tunnel_types: TUNNELS.join(",") } };
    scene = await lab.Scene.build(types, { config, physnets: ["physnet1", "physnet2"] });
    [here, vlan, far, groups] = [scene.here, scene.networks[0]!, scene.pairs[0]![0], [scene.group]];
  });

  types.forEach((type, index) => {
    it(`connects a guest to a Python host's over ${type}, and keeps its closed port closed`, () =>
      expectFilteredLink(scene.pairs[index]!));
  });

  it("keeps the same VLAN id apart on two physical networks", async () => {
    const twin = await cloud.network("vlan", { physnet: "physnet2", segment: vlan.segment });
    const [pair] = await scene.addPairs(twin);
    await expectFilteredLink(pair!);

    const near = pair![1];
    const [own, other] = await Promise.all([
      lab.Capture.start(scene.there, "eth3"),
      lab.Capture.start(scene.there, "eth1"),
    ]);
    await near.run("ip neighbour flush dev eth0");
    await lab.waitAnswers(near, pair![0]);
    const fromGuest = (frames: lab.Frame[]) => frames.filter(({ source }) => source === near.mac);
    expect(fromGuest(await own.stop())[0]).to.deep.include({ destination: lab.BROADCAST, vlans: [vlan.segment] });
    expect(fromGuest(await other.stop())).to.be.empty;
  });

  it("connects a local network's guests on this host, and no further", async () => {
    const local = await cloud.network("local");
    const [a, b, away] = await Promise.all([
      here.guest(local, { groups }),
      here.guest(local, { groups }),
      scene.there.guest(local, { groups }),
    ]);
    await expectFilteredLink([a, b]);
    expect(await lab.answers(a, away)).to.equal(false);
  });

  it("answers ARP for a guest behind a tunnel without asking it", async () => {
    const [remote, near] = scene.pairs[types.indexOf("vxlan")]!;
    const capture = await lab.Capture.start(remote);
    const { stdout } = await near.attempt(`arping -f -b -w 10 -I eth0 ${remote.ip}`);
    expect(stdout.toLowerCase()).to.include(remote.mac);
    expect((await capture.stop()).filter(({ destination }) => destination === lab.BROADCAST)).to.be.empty;
  });

  it("follows a port to a new address, and stops the old one", async () => {
    const guest = await here.guest(vlan, { groups });
    const [old, subnet] = [guest.ip, vlan.subnets[0]!];
    await guest.update({ fixed_ips: [{ subnet_id: subnet.id, ip_address: subnet.cidr.replace("0.0/16", "255.254") }] });
    await lab.waitConnected([[far, guest]]);

    await guest.run(`ip address add ${old}/16 dev eth0`);
    const spoofed = new lab.Stream(guest, far, { sourceAddress: old, seconds: 0.5 });
    await lab.waitFor("some datagrams", () => spoofed.counts.sent >= 10);
    expect((await spoofed.stop()).arrived).to.equal(0);
  });

  it("follows a port into another security group", async () => {
    const guest = await here.guest(vlan, { groups });
    const port = lab.CLOSED_PORT;
    const other = await cloud.group([{ protocol: "udp", port_range_min: port, port_range_max: port }]);
    await guest.update({ security_groups: [other.id] });
    await lab.waitAnswers(far, guest, { port });
    expect(await lab.answers(far, guest)).to.equal(false);
  });

  it("admits a remote group's members as they join, and no one else", async () => {
    const members = await cloud.group([{ protocol: "udp", remote_group_id: "self" }]);
    const guest = await here.guest(vlan, { groups: [members] });
    await lab.waitAnswers(guest, far);
    const member = await scene.there.guest(vlan, { groups: [members] });
    await lab.waitAnswers(member, guest);
    expect(await lab.answers(far, guest)).to.equal(false);
  });

  it("cuts off a port that is administratively down, until it is up again", async () => {
    const guest = await here.guest(vlan, { groups });
    await lab.waitConnected([[far, guest]]);
    await guest.update({ admin_state_up: false });
    await guest.waitStatus("DOWN");
    await Promise.all([lab.waitBlocked(far, guest), lab.waitBlocked(guest, far)]);
    await guest.update({ admin_state_up: true });
    await guest.waitStatus("ACTIVE");
    await lab.waitConnected([[far, guest]]);
  });

  it("reports an unplugged port down, and leaves no flow of it", async () => {
    const guest = await here.guest(vlan, { groups });
    const ownFlows = async () => (await here.allFlows()).filter((flow) => flow.includes(guest.mac));
    expect(await ownFlows()).not.to.be.empty;
    await guest.unplug();
    await guest.waitStatus("DOWN");
    await lab.waitFor("its flows to go", async () => (await ownFlows()).length === 0);
  });

  it("cuts off a deleted port that is still plugged", async () => {
    const guest = await here.guest(vlan, { groups });
    await lab.waitConnected([[far, guest]]);
    await cloud.delete("ports", guest);
    await Promise.all([lab.waitBlocked(far, guest), lab.waitBlocked(guest, far)]);
  });

  for (const [owner, prefix] of [
    ["network:dhcp", "tap"],
    ["network:router_interface", "qr-"],
  ] as const) {
    it(`wires a ${owner} port, an internal device in a namespace, without a filter`, async () => {
      const [port] = await here.ports(vlan, 1, { fields: { device_owner: owner } });
      const {
        id,
        mac_address: mac,
        fixed_ips: [address],
      } = port!;
      const [device, inside] = [prefix + id.slice(0, 11), await lab.Namespace.create(`q-${id}`)];
      await here.vsctl(`add-port br-int ${device} tag=4095 -- set Interface ${device} type=internal
        external_ids:iface-id=${id} external_ids:iface-status=active external_ids:attached-mac="${mac}"`);
      await here.run(`ip link set ${device} address ${mac} netns ${inside.name}`);
      await inside.sh(`ip link set ${device} up; ip address add ${address!.ip_address}/16 dev ${device}`);
      await lab.serveEcho(inside);
      await cloud.waitStatus([port!], "ACTIVE");
      await lab.waitAnswers(far, address!.ip_address, { port: lab.CLOSED_PORT });
    });
  }

  it("filters nothing with the noop driver", async () => {
    const host = await cloud.host({ config: { securitygroup: { firewall_driver: "noop" } } });
    const guest = await host.guest(vlan, { groups });
    await lab.waitConnected([[far, guest]]);
    await lab.waitAnswers(far, guest, { port: lab.CLOSED_PORT });
  });
});

describe("a host without l2population", () => {
  lab.useCloud();
  let scene: lab.Scene;

  before(async () => {
    const agent = { tunnel_types: TUNNELS.join(","), l2_population: false, arp_responder: false };
    scene = await lab.Scene.build(TUNNELS, { config: { agent } });
  });

  TUNNELS.forEach((type, index) => {
    it(`connects a guest to a Python host's over ${type}, and keeps its closed port closed`, () =>
      expectFilteredLink(scene.pairs[index]!));
  });

  it("loses nothing in a restart, though its tunnels' addresses are learned", async () => {
    lab.expectUndisturbed(await lab.watch(scene.pairs, () => scene.here.restartAgent()));
  });
});

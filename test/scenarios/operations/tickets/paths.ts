import { expect } from "chai";
import type { PeerProbe } from "../../../../src/control/shapes.js";
import * as lab from "../../../lab/index.js";
import {
  a,
  b,
  cloud,
  far,
  group,
  host,
  json,
  metrics,
  near,
  python,
  text,
  trace,
  waitHistory,
  waitTroubles,
} from "./stage.js";

export function pathTickets(): void {
  it("because the uplink is down or has left its bridge", async () => {
    const lost = async () => (await trace(0, a.id, "--to", "192.0.2.99")).lost;
    expect(await lost()).to.equal(null);
    await host.run("ip link set eth1 down");
    try {
      await waitTroubles("uplink br-provider");
      expect(await text("status")).to.match(
        /^TROUBLE +br-provider \(physnet1\) has no working uplink: the link of eth1 is down$/m,
      );
      expect(await metrics()).to.contain('holdfast_trouble_info{kind="uplink",subject="br-provider"} 1');
      expect(await lost()).to.contain("the link of eth1 is down");
      expect((await trace(0, a.id, "--to", b.id, "--udp", String(lab.OPEN_PORT))).lost).to.equal(null);
      await host.vsctl("del-port eth1");
      expect(await lost()).to.contain("no NIC is on the bridge");
    } finally {
      await host.run("ip link set eth1 up");
      await host.vsctl("--may-exist add-port br-provider eth1");
    }
    await waitTroubles();
    expect(await metrics()).to.not.contain("holdfast_trouble_info{");
    await waitHistory("No longer so: br-provider");
  });

  it("because B's device is down", async () => {
    await host.run(`ip link set ${b.device} down`);
    try {
      await waitHistory("its link is down", b.id);
      expect(await text("trace", a.id, "--to", b.ip, "--udp", String(lab.OPEN_PORT))).to.match(
        new RegExp(`^ALLOWED: .*\nBUT LOST: the link of ${b.device}`),
      );
    } finally {
      await host.run(`ip link set ${b.device} up`);
    }
    await lab.waitAnswers(a, b);
  });

  it("because the underlay is dead, or has no route to the peer", async () => {
    const lost = async () => JSON.parse(await text("trace", near.id, "--to", far.ip, "--json")).lost as string | null;
    await host.run(`ip route add unreachable ${python.localIp}`);
    try {
      await waitTroubles(`route ${python.localIp}`);
      expect(await lost()).to.contain(`no route from ${host.localIp} to the tunnel peer ${python.localIp}`);
    } finally {
      await host.run(`ip route del unreachable ${python.localIp}`);
    }
    await host.run("ip link set eth2 down");
    try {
      await waitTroubles(`underlay ${host.localIp}`);
      expect(await lost()).to.contain("the link of eth2 is down");
    } finally {
      await host.run("ip link set eth2 up");
    }
    await waitTroubles();
    await lab.waitAnswers(near, far);
  });

  it("because the way to the Python agent's host takes only small packets, or none", async () => {
    type Probed = { mtu: number; peers: PeerProbe[] };
    const good = await json<Probed>(0, "probe");
    expect(good.peers.map(({ address, pathMtu }) => [address, pathMtu])).to.deep.equal([[python.localIp, good.mtu]]);
    await python.run("ip link set eth2 mtu 1300");
    try {
      const [peer] = (await json<Probed>(1, "probe")).peers;
      // A veth leaves room for a VLAN tag.
      expect(peer).to.include({ verdict: "small-mtu" }).and.have.property("pathMtu").within(1300, 1304);
    } finally {
      await python.run("ip link set eth2 mtu 1600");
    }
    expect(await text("probe", "198.51.100.250")).to.contain("UNREACHABLE");
    await json(2, "probe", "compute2");
  });

  it("because of B's host, which trace names with the command to run there", async () => {
    const { remote } = await trace(0, near.id, "--to", far.ip, "--tcp", "22");
    expect(remote).to.include({ portId: far.id, host: python.name, status: "ACTIVE" });
    await python.restartAgent({ agent: "holdfast" });
    await lab.waitInSync(python);
    const there = await python.holdfast(...remote!.command.slice(1));
    expect(there.stdout)
      .to.contain(`DROPPED: no ingress rule of port ${far.id}`)
      .and.contain(`port ${near.id} on ${host.name}`);
  });

  it("because only the reply is dropped", async () => {
    const open = ["--udp", String(lab.OPEN_PORT), "--reply"];
    for (const [port, ...packet] of [
      [b.id, "--from", a.id],
      [near.id, "--from", far.ip],
      [near.id, "--to", far.ip],
    ]) {
      const reply = await trace(0, port!, ...packet, ...open);
      expect(reply.packet.source.port).to.equal(lab.OPEN_PORT);
      expect(reply.filters).to.not.be.empty;
    }
    expect((await trace(0, near.id, "--to", far.ip, "--icmp", "--reply")).packet.protocol).to.equal("icmp/0");
    expect((await trace(1, b.id, "--from", a.id, "--tcp", "22", "--reply")).toAllow).to.match(
      /--ingress .* --dst-port 22 /,
    );

    const stateless = await cloud.group([], { stateful: false });
    await a.update({ security_groups: [stateless.id] });
    await waitHistory(`security group ${stateless.id} added`, a.id);
    await lab.waitBlocked(a, b);
    await trace(0, a.id, "--to", b.id, "--udp", String(lab.OPEN_PORT));
    expect((await trace(1, a.id, "--to", b.id, ...open)).reason).to.equal(`no ingress rule of port ${a.id} allows it`);
    await a.update({ security_groups: [group.id] });
    await lab.waitAnswers(a, b);
  });
}

// Only here do iptables and the switch share conntrack, so only here can a connection cross from one to the other.
import { expect } from "chai";
import { IPV4, packetBytes, UDP } from "../differential/packet.js";
import { HYBRID, zonesOf } from "../lab/hybrid.js";
import { IdleConnection } from "../lab/idle-connection.js";
import * as lab from "../lab/index.js";
import { KernelHost } from "../lab/kernel-host.js";
import { note, PACE } from "./stage.js";

export function describeHybrid(): void {
  describe("the hybrid firewall on the kernel datapath", () => {
    const cloud = lab.useCloud();
    let here: KernelHost, scene: lab.Scene, far: lab.Guest, near: lab.Guest, neighbour: lab.Guest;
    let lastPort = 7100;

    before("boot the virtual machine", async () => {
      const join = async (options: lab.HostOptions) => {
        here = await KernelHost.join(cloud, { ...options, agent: "python", config: HYBRID, start: false });
        await here.shareNetfilter();
        here.startAgent();
        await here.waitRegistered();
        return here;
      };
      scene = await lab.Scene.build(["vlan"], {}, join);
      [far, near] = scene.pairs[0]!;
      neighbour = await here.guest(scene.networks[0]!, { groups: [scene.group] });
    });

    const admit = (port: number) => ({ protocol: "tcp", port_range_min: port, port_range_max: port });

    /** A connection that the client's own rules would not let in, were it taken for a new one. */
    async function connect(client: lab.Guest, server: lab.Guest) {
      const port = ++lastPort;
      const rule = await cloud.rule(scene.group, admit(port));
      return { rule, port, connection: await IdleConnection.open(client, server, port) };
    }

    /** Idle connections out of the guest, into it and to its neighbour outlive `change`, and the rules still bind them. */
    async function expectToSurvive(change: () => Promise<unknown>, { revoke = true } = {}): Promise<void> {
      const [outward, inward, local] = [
        await connect(near, far),
        await connect(far, near),
        await connect(near, neighbour),
      ];
      const tally = await lab.watch(
        [
          [far, near],
          [neighbour, near],
        ],
        change,
        PACE,
      );
      note(`${tally.lost} of ${tally.sent} lost, ${tally.leaked} let through`);
      lab.expectUndisturbed(tally);
      for (const [name, { connection }] of Object.entries({ outward, inward, local })) {
        expect(await connection.serverSpeaks(), `${name}: the server speaks first`).to.equal(true);
        expect(await connection.clientSpeaks(), `${name}: the client speaks`).to.equal(true);
      }
      if (!revoke) return;
      // The far host's agent would end the connection by itself.
      await scene.there.agent.kill();
      await cloud.delete("security-group-rules", inward.rule);
      await lab.waitFor("the revocation", async () => !(await inward.connection.serverSpeaks(2)));
      expect(await inward.connection.clientSpeaks(3), "the revoked connection").to.equal(false);
      expect(await outward.connection.serverSpeaks(), "the other connection").to.equal(true);
      await scene.there.restartAgent();
    }

    async function startHoldfast(): Promise<void> {
      await here.restartAgent({ signal: "SIGKILL", agent: "holdfast" });
      await lab.waitInSync(here);
    }

    it("keeps idle connections through a take-over, and ends one whose rule is revoked", () =>
      expectToSurvive(startHoldfast));

    // The kernel can put off only ten actions of one packet, so the copies must not depend on that.
    it("copies a broadcast to a dozen guests, each through its own filter", async () => {
      const closed = await cloud.group();
      const guests: lab.Guest[] = [];
      for (let n = 0; n < 13; n++)
        guests.push(await here.guest(scene.networks[0]!, { groups: [n === 0 ? closed : scene.group] }));
      const ears = await Promise.all(guests.map((guest) => lab.Capture.start(guest)));
      for (const sender of [near, far]) {
        const ip = { src: sender.ip, dst: "255.255.255.255", protocol: UDP, ports: [40000, lab.OPEN_PORT] } as const;
        const frame = packetBytes({ srcMac: sender.mac, dstMac: lab.BROADCAST, ethertype: IPV4, ip });
        const heard = () =>
          ears.map(
            ({ frames }) =>
              frames.filter((it) => it.source === sender.mac && it.payload[16] === 255 && it.ethertype === IPV4).length,
          );
        // The first meets ovs-vswitchd, and the others the kernel's cached flows.
        for (let sent = 1; sent <= 3; sent++) {
          await lab.inject(sender, frame);
          await lab.waitFor(
            `broadcast ${sent}`,
            () =>
              heard()
                .slice(1)
                .every((count) => count === sent),
            { seconds: 20 },
          );
        }
        expect(heard()[0]).to.equal(0);
      }
      await Promise.all([...ears.map((ear) => ear.stop()), ...guests.map((guest) => guest.unplug())]);
    });

    it("keeps them through a restart", () => expectToSurvive(startHoldfast, { revoke: false }));

    it("keeps them through a hand-back, also those of a guest that was booted under holdfast", async () => {
      near = await here.guest(scene.networks[0]!, { groups: [scene.group] });
      const zones = await zonesOf(here);
      await expectToSurvive(() => here.restartAgent({ signal: "SIGKILL", agent: "python" }), { revoke: false });
      expect(await zonesOf(here)).to.deep.equal(zones);
    });

    it("keeps them through a change to the openvswitch driver, and through a restart after it", async () => {
      here.configure({ securitygroup: { firewall_driver: "openvswitch" } });
      await expectToSurvive(async () => {
        await startHoldfast();
        expect(await here.vm.sh("iptables-save; ip6tables-save")).not.to.include("neutron");
        await startHoldfast();
      });
    });

    it("tracks between such a guest and one that is plugged directly", async () => {
      const plugsDirectly = async () => !((await here.waitRegistered()).configurations as lab.Fields).ovs_hybrid_plug;
      await lab.waitFor("the report", plugsDirectly);
      const direct = await here.guest(scene.networks[0]!, { groups: [scene.group] });
      expect(direct.onSwitch).to.equal(direct.device);
      for (const { connection } of [await connect(direct, near), await connect(near, direct)])
        expect(await connection.serverSpeaks()).to.equal(true);
      const log = await here.vm.sh("cat /var/log/openvswitch/ovs-vswitchd.log");
      expect(log.match(/.*\|dpif.*(Invalid argument|Message too long).*/g)).to.equal(null);
    });
  });
}

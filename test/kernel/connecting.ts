import { expect } from "chai";
import * as lab from "../lab/index.js";
import { firstPacket, Marks } from "../scenarios/readiness/plugger.js";
import { type Stage, TYPES } from "./stage.js";

export function describeConnecting(stage: Stage): void {
  describe("connecting", () => {
    TYPES.forEach((type, index) => {
      it(`joins a guest to a Python host's over ${type}, and keeps its closed port closed`, async () => {
        const pair = stage.scene.pairs[index]!;
        lab.expectUndisturbed(await lab.watch([pair], () => Promise.resolve()));
        const cached = await stage.here.appctl("dpctl/dump-flows system@ovs-system");
        expect(cached, "the kernel's flows").to.include(`dst=${pair[1].mac}`);
      });
    });

    it("marks a port only when its next packet passes, although the kernel had cached a drop", async () => {
      const { here, scene } = stage;
      const [far, marks] = [scene.pairs[0]![0], await Marks.on(here)];
      const guest = await here.guest(scene.networks[0]!, { groups: [scene.group], plug: false });
      await far.know(guest);
      for (let round = 0; round < 3; round++) {
        const send = await firstPacket(guest, far);
        const early = new lab.Stream(guest, far, { seconds: 0.2 });
        here.agent.signal("SIGSTOP");
        try {
          await guest.plug();
          const drop = new RegExp(`in_port\\(${guest.device}\\).*actions:drop`);
          await lab.waitFor("a cached drop", async () => drop.test(await here.appctl("dpctl/dump-flows --names")));
        } finally {
          here.agent.signal("SIGCONT");
        }
        await marks.given(guest);
        expect(await send(), "the first packet").to.equal(true);
        await early.stop();
        await guest.unplug();
        await guest.waitStatus("DOWN");
      }
    });

    it("empties the kernel's conntrack zone of a local VLAN that it gives out", async () => {
      const { here, scene } = stage;
      const zone = Math.max(...(await Promise.all(scene.pairs.map(([, near]) => near.tag())))) + 1;
      await here.vm.sh(`conntrack -I --zone ${zone} -p udp -s 10.0.0.1 -d 10.0.0.2 --sport 1 --dport 2 --timeout 600`);
      const entries = () => here.appctl(`dpctl/dump-conntrack zone=${zone}`);
      expect(await entries()).to.include("src=10.0.0.1");
      const guest = await here.guest(await lab.cloud.network("local"));
      expect([await guest.tag(), await entries()]).to.deep.equal([zone, ""]);
    });

    it("filters what comes from an internal port whose namespace tracks connections itself, as a router's does", async () => {
      const { here, scene } = stage;
      const [port] = await here.ports(scene.networks[0]!, 1, { fields: { device_owner: "network:dhcp" } });
      const [device, address, near] = [lab.deviceOf(port!), port!.fixed_ips[0]!.ip_address, scene.pairs[0]![1]];
      await here.vsctl("", ...lab.plugClause(port!, { datapath: "system", columns: ["type=internal"] }));
      await here.vm.sh(`
        ip netns add router
        ip link set ${device} netns router
        ip -n router link set ${device} address ${port!.mac_address} up
        ip -n router address add ${address}/16 dev ${device}
        ip netns exec router iptables -A OUTPUT -m conntrack --ctstate NEW -j ACCEPT`);
      await lab.cloud.waitStatus([port!], "ACTIVE");
      await near.run(`ping -c 1 -w 20 ${address}`);
      expect(await here.vm.sh(`ip netns exec router ping -c 2 -W 1 ${near.ip} || true`)).to.include(" 0 received");
      await here.vsctl(`del-port ${device}`);
    });
  });
}

import { expect } from "chai";
import * as lab from "../lab/index.js";
import { KernelHost } from "../lab/kernel-host.js";
import { addInterface, bindRouter, dvrMacOf, RouterCopy } from "../lab/router.js";
import { TrunkGuest } from "../lab/trunk.js";
import { note, PACE } from "./stage.js";

const config = { agent: { enable_distributed_routing: true } };

/** It boots a virtual machine of its own, since distributed routing changes the flows of every bridge. */
export function describeFeatures(): void {
  describe("distributed routing and trunks on the kernel datapath", () => {
    const cloud = lab.useCloud();
    let here: KernelHost, scene: lab.Scene;

    async function expectRestartsUndisturbed(pairs: readonly lab.Pair[]): Promise<void> {
      const restarts = async () => {
        for (const signal of ["SIGTERM", "SIGKILL"] as const) await here.restartAgent({ signal });
      };
      const tally = await lab.watch(pairs, restarts, PACE);
      note(`${tally.sent} datagrams, ${tally.lost} lost, ${tally.duplicates} duplicates`);
      lab.expectUndisturbed(tally);
      expect(tally.duplicates).to.equal(0);
    }

    before("boot the virtual machine", async () => {
      const join = async (options: lab.HostOptions) => (here = await KernelHost.join(cloud, options));
      scene = await lab.Scene.build(["vlan", "vxlan"], { config }, join);
    });

    it("route between a VLAN and a VXLAN network on both hosts, with the DVR MAC on the wire", async () => {
      const { networks, pairs, there } = scene;
      const router = await cloud.create("routers", { distributed: true });
      const ports: lab.Port[] = [];
      for (const { subnets } of networks) ports.push(await addInterface(cloud, router, subnets[0]!));
      const neighbours = pairs.flat().map(({ port }) => port);
      for (const host of [here, there]) {
        await bindRouter(cloud, router, host.name);
        await RouterCopy.plug(host, ports, neighbours);
      }
      for (const [i, pair] of pairs.entries())
        for (const guest of pair) await guest.run(`ip route add default via ${networks[i]!.subnets[0]!.gateway_ip}`);
      const query = "select count(*) from ml2_distributed_port_bindings where status = 'ACTIVE'";
      await lab.waitFor("the router's ports", async () => Number(await cloud.database.sql(query)) === 2 * ports.length);

      const [[farVlan, nearVlan], [farVxlan, nearVxlan]] = [pairs[0]!, pairs[1]!];
      const wire = await lab.Capture.start(there, "eth1");
      await expectRestartsUndisturbed([
        [farVlan, nearVxlan],
        [farVxlan, nearVlan],
        [nearVlan, nearVxlan],
      ]);
      const sources = new Set((await wire.stop()).map(({ source }) => source));
      expect(sources).to.include(await dvrMacOf(here));
      expect(ports.filter(({ mac_address }) => sources.has(mac_address))).to.deep.equal([]);
    });

    it("carry a trunk's parent and its subport, each behind its own filter", async () => {
      const { networks, pairs, group } = scene;
      const guest = await TrunkGuest.boot(here, networks[0]!, [group]);
      const sub = await guest.addSubPort(networks[1]!, 100, { security_groups: [group.id] });
      here.relay(`${guest.bridge}.mgmt`);
      await guest.plug();
      await guest.waitStatus("ACTIVE");
      await expectRestartsUndisturbed([
        [pairs[0]![0], guest.parent],
        [pairs[1]![0], sub],
      ]);
      await guest.detach(sub.port);
      await lab.waitBlocked(pairs[1]![0], sub);
      await lab.waitAnswers(pairs[0]![0], guest.parent);
    });
  });
}

import { expect } from "chai";
import * as lab from "../../lab/index.js";

const config = { agent: { baremetal_smartnic: true } };

export const bindingOf = (host: lab.Host, device: string) => ({
  "binding:host_id": host.name,
  "binding:profile": { local_link_information: [{ port_id: device }] },
});

export function smartnicScenarios(): void {
  const { cloud } = lab;
  let host: lab.Host;
  let network: lab.Network;
  let group: lab.Resource;
  let [first, second]: lab.Guest[] = [];

  const portsOn = async () => (await host.vsctl("list-ports br-int")).split("\n");
  const waitUnplugged = ({ device }: lab.Guest) =>
    lab.waitFor(`${device} to be unplugged`, async () => !(await portsOn()).includes(device));
  const unbound = () => cloud.port(network, { "binding:vnic_type": "smart-nic", security_groups: [group.id] });

  /** A server whose representor exists before its port is bound, as on a real card. */
  async function bareMetal(): Promise<lab.Guest> {
    const guest = await lab.Guest.boot(host, await unbound());
    await guest.update(bindingOf(host, guest.device));
    await guest.waitStatus("ACTIVE");
    return guest;
  }

  before(async () => {
    [host, network, group] = await Promise.all([
      cloud.host({ config, proxy: true }),
      cloud.network("local", { fields: { mtu: 1420 } }),
      cloud.group(lab.OPEN_RULES),
    ]);
  });

  it("plugs each bound port's representor with the network's MTU, whatever another port names", async () => {
    const [taken, odd] = [await unbound(), await unbound()];
    await cloud.update("ports", taken, bindingOf(host, "eth1"));
    await cloud.update("ports", odd, bindingOf(host, "a b"));
    [first, second] = [await bareMetal(), await bareMetal()];
    await lab.waitConnected([[first, second]]);
    await host.waitLog(/eth1 is already in use on br-provider/);
    await host.waitLog(/not the name of a network device/);
    await Promise.all([taken, odd].map((port) => cloud.delete("ports", port)));
    expect(await host.run(`ip link show ${first.device}`)).to.include("mtu 1420");
    await cloud.update("networks", network, { mtu: 1410 });
    await lab.waitFor("the new MTU", async () =>
      (await host.run(`ip link show ${first!.device}`)).includes("mtu 1410"),
    );
  });

  it("unplugs nothing while the server fails to list the ports, and then only the one that was deleted", async () => {
    const [ordinary, deleted] = [await host.guest(network), await bareMetal()];
    const tally = await lab.watch([[first!, second!]], async () => {
      await host.agent.kill();
      await cloud.delete("ports", deleted);
      expect((await host.holdfast("plan", "--config-file", host.configFile)).stdout).to.include(deleted.device);
      const failing = host.proxy.fail(({ kind, args }) => kind === "reply" && args.vnic_type === "smart-nic");
      host.startAgent();
      await failing.waitCaught(2);
      expect(await portsOn()).to.include(deleted.device);
      failing.release();
      await waitUnplugged(deleted);
    });
    lab.expectUndisturbed(tally);
    expect(await portsOn()).to.include.members([ordinary.device, first!.device, second!.device]);
    await ordinary.unplug();
  });

  it("adopts a representor that os-vif has plugged, and unplugs it when its port is unbound", async () => {
    await host.agent.kill();
    const third = await lab.Guest.boot(host, await unbound());
    await third.update(bindingOf(host, third.device));
    await third.plug();
    const ofport = await third.ofport();
    host.startAgent();
    await lab.waitFor("the mark", () => third.externalId("holdfast-representor"));
    await lab.waitConnected([[first!, third]]);
    expect(await third.ofport()).to.equal(ofport);
    await third.update({ "binding:host_id": "" });
    await waitUnplugged(third);
    await lab.waitConnected([[first!, second!]]);
  });
}

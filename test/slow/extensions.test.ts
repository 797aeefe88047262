// The extensions where test/scenarios/extensions has no time for them: on a hybrid host, and through a hand-back.
import { expect } from "chai";
import { DhcpClient } from "../lab/dhcp-clients.js";
import { HYBRID } from "../lab/hybrid.js";
import * as lab from "../lab/index.js";
import { watchLocalIp } from "../scenarios/extensions/local-ip.js";
import { associate, buildStage, entriesOf, NIC, SERVER, waitLogged } from "../scenarios/extensions/stage.js";

describe("the extensions", () => {
  const cloud = lab.useCloud({ server: SERVER });

  function report(what: string, tally: lab.Tally): void {
    console.log(`      ${what}: ${tally.lost} of ${tally.sent} lost`);
    lab.expectUndisturbed(tally);
  }

  it("lose none of the guests' packets at a take-over and a hand-back", async () => {
    const stage = await buildStage();
    const { host, client, server } = stage;
    for (const agent of ["holdfast", "python"] as const) {
      report(`to ${agent}`, await lab.watch([[client, server]], () => host.restartAgent({ agent, signal: "SIGKILL" })));
      expect(await DhcpClient.udhcpc(server).once("bound")).to.include({ ip: server.ip });
      await waitLogged(stage, [client, server], "DROP");
    }
    await host.agent.kill();
  });

  for (const static_nat of [false, true]) {
    it(`work on a hybrid host from a take-over on, with static_nat = ${static_nat}`, async () => {
      const config = {
        ...HYBRID,
        agent: { extensions: "fdb,dhcp,local_ip" },
        fdb: { shared_physical_device_mappings: `physnet1:${NIC}` },
        local_ip: { static_nat },
      };
      const host = await cloud.host({ agent: "python", config, start: false });
      await host.run(`ip link add ${NIC} up type veth peer wire0`);
      host.startAgent();
      const [network, group] = [await cloud.network("vlan", { dhcp: true }), await cloud.group(lab.OPEN_RULES)];
      await host.waitRegistered();
      const [client, server] = await Promise.all([1, 2].map(() => host.guest(network, { groups: [group] })));
      const localIp = await associate(network, server!);

      const tally = await watchLocalIp(client!, localIp, async () => {
        await host.restartAgent({ agent: "holdfast" });
        await lab.waitInSync(host);
        await host.restartAgent({ signal: "SIGKILL" });
      });
      expect(tally).to.deep.equal({ lost: 0, alive: true });
      await lab.waitConnected([[client!, server!]]);
      expect(await lab.answers(client!, localIp, { port: lab.CLOSED_PORT })).to.equal(false);
      expect(await DhcpClient.udhcpc(server!).once("bound")).to.include({ ip: server!.ip });
      expect(await entriesOf(host)).to.have.members([client!.mac, server!.mac]);
      await host.agent.kill();
    });
  }

  it("put a router's interface and its gateway into the NIC's table", async () => {
    const config = { agent: { extensions: "fdb" }, fdb: { shared_physical_device_mappings: "physnet1:eth1" } };
    const [host, network] = await Promise.all([cloud.host({ config }), cloud.network("vlan")]);
    const owners = ["network:router_interface", "network:router_gateway"];
    const ports = await Promise.all(owners.map((device_owner) => host.guest(network, { fields: { device_owner } })));
    expect(await entriesOf(host, "eth1")).to.include.members(ports.map(({ mac }) => mac));
  });
});

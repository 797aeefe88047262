import { expect } from "chai";
import { DhcpClient } from "../lab/dhcp-clients.js";
import * as lab from "../lab/index.js";

// The daemon goes on counting the bridge's controller as a service, and a service gets no packet-ins.
describe("a hand-back after a restart of ovs-vswitchd under flow-restore-wait", () => {
  const cloud = lab.useCloud();

  it("loses nothing after SIGKILL, and the Python agent's dhcp extension gets its packets", async () => {
    const here = await cloud.host({ config: { agent: { extensions: "dhcp" } } });
    const [network, groups] = [await cloud.network("vlan"), [await cloud.group(lab.OPEN_RULES)]];
    await cloud.update("subnets", network.subnets[0]!, { enable_dhcp: true });
    const pair = await Promise.all([here.guest(network, { groups }), here.guest(network, { groups })]);
    await lab.waitSettled(here, pair);

    await here.vswitchd.stop();
    // As a Python agent without the openvswitch firewall leaves them. One with it adds two versions.
    await here.vsctl("--no-wait set Bridge br-int protocols=OpenFlow10,OpenFlow13,OpenFlow14");
    await here.vsctl("--no-wait set Open_vSwitch . other_config:flow-restore-wait=true");
    await here.startVswitchd();
    await here.vswitchd.waitLog(/br-int: added service controller "tcp:/);
    await lab.waitFor("the rows' types", async () => !(await here.vsctl("list Controller")).includes("service"));
    await lab.waitInSync(here);

    lab.expectUndisturbed(await lab.watch([pair], () => here.restartAgent({ signal: "SIGKILL", agent: "python" })));
    expect(await DhcpClient.udhcpc(pair[0]).once("bound")).to.include({ ip: pair[0].ip });
  });
});

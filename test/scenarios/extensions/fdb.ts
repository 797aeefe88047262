import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { entriesOf, NIC, type Stage } from "./stage.js";

const [OPERATORS, PAIR] = ["02:00:00:00:00:77", "02:00:00:00:00:88"];

export function fdbScenarios(stage: () => Stage): void {
  it("adds a port's MACs before it is up, and removes just those after a crash", async () => {
    const { host, network, server } = stage();
    await host.run(`bridge fdb add ${OPERATORS} dev ${NIC}`);
    const before = await entriesOf(host);
    const pairs = [{ ip_address: "203.0.113.9", mac_address: PAIR }];
    const guest = await host.guest(network, { fields: { allowed_address_pairs: pairs } });
    expect(await entriesOf(host)).to.have.members([...before, guest.mac, PAIR]);

    await host.agent.kill();
    await guest.unplug();
    await host.run(`bridge fdb del ${server.mac} dev ${NIC}`);
    const { stdout } = await host.holdfast("plan", "--config-file", host.configFile);
    expect(stdout).to.include(`${NIC} gains ${server.mac}`).and.include(`${NIC} loses ${PAIR}, ${guest.mac}`);
    expect(await entriesOf(host)).to.include(PAIR);
    host.startAgent();
    await lab.waitFor("the record", async () => !(await host.vsctl("get Bridge br-int external_ids")).includes(PAIR));
    expect(await entriesOf(host)).to.have.members(before);
  });

  it("says that the NIC is gone, and fills it again when it is back", async () => {
    const { host, client, server } = stage();
    await host.run(`ip link delete ${NIC}`);
    await host.waitLog(/fdb\/pf0.*Cannot find device/);
    await host.run(`ip link add ${NIC} up type veth peer wire0`);
    await lab.waitInSync(host);
    await lab.waitFor("the entries", async () => (await entriesOf(host)).includes(server.mac));
    expect(await entriesOf(host)).to.include(client.mac);
  });
}

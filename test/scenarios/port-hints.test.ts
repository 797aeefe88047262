import { expect } from "chai";
import * as lab from "../lab/index.js";

const hinting = (value: string) => ({ hints: { openvswitch: { other_config: { "tx-steering": value } } } });

describe("a port's hints", () => {
  const drivers = "port_security,qos,port_hints,port_hint_ovs_tx_steering";
  const cloud = lab.useCloud({ server: { ml2: { extension_drivers: drivers } } });

  it("set and clear tx-steering on its interface, and leave other keys alone", async () => {
    const [host, network] = await Promise.all([cloud.host(), cloud.network("vlan")]);
    const guest = await host.guest(network, { fields: hinting("hash"), plug: false });
    const waitConfig = (text: string) =>
      host.agent.until(text, async () => (await host.vsctl(`get Interface ${guest.device} other_config`)) === text);
    await guest.plug({ columns: ["other_config:emc-enable=off"] });
    await waitConfig("{emc-enable=off, tx-steering=hash}");
    await guest.update(hinting("thread"));
    await waitConfig("{emc-enable=off, tx-steering=thread}");

    await host.agent.stop();
    await guest.update({ hints: {} });
    host.startAgent();
    await waitConfig("{emc-enable=off}");
    expect(await guest.status()).to.equal("ACTIVE");
  });
});

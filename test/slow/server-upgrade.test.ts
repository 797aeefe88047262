import { expect } from "chai";
import * as lab from "../lab/index.js";

describe("an upgrade of the server from Neutron 21 to 26", () => {
  const cloud = lab.useCloud();

  it("costs running agents no packet and no later change", async () => {
    expect(lab.RELEASE, "the release to begin with").to.equal("zed");
    const [here, there, group] = await Promise.all([cloud.host(), cloud.host(), cloud.group(lab.OPEN_RULES)]);
    const options = { groups: [group] };
    const [vlan, vxlan] = [await cloud.network("vlan"), await cloud.network("vxlan")];
    const pairs = await Promise.all(
      [vlan, vxlan].map((network) => Promise.all([there.guest(network, options), here.guest(network, options)])),
    );
    const [client, server] = await Promise.all([
      there.guest(vxlan, options),
      here.guest(vxlan, { groups: [await cloud.group()], plug: false }),
    ]);
    const pids = [here.agent.pid, there.agent.pid];

    const tally = await lab.watch(pairs, async () => {
      await cloud.server.upgrade("epoxy");
      await server.plug();
      await server.waitStatus("ACTIVE");
      const later = await cloud.group();
      await server.update({ security_groups: [later.id] });
      const rule = await cloud.rule(later, lab.OPEN_RULES[0]!);
      await lab.waitAnswers(client, server);
      await cloud.delete("security-group-rules", rule);
      await lab.waitBlocked(client, server);
    });

    lab.expectUndisturbed(tally);
    expect([here, there].map(({ agent }) => agent.running && agent.pid)).to.deep.equal(pids);
  });
});

import { expect } from "chai";
import { shareOut } from "../../../src/ports/up-reporter.js";
import type { PortConfig } from "../../../src/model/host.js";

/** `vxlan1` is a port of the first VXLAN network, `vlan2` one of the second VLAN. */
function share(networks: string, calls: number): string[] {
  const reports = networks.split(" ").map((networkId, i) => {
    const segment = { type: networkId.replace(/\d/, "") };
    return { config: { portId: `port${i}`, networkId, segment } as unknown as PortConfig };
  });
  return shareOut(reports, calls).map((call) => call.map(({ config }) => config.networkId).join(" "));
}

describe("the calls of a batch of up reports", () => {
  it("share the ports evenly, and none is empty", () => {
    expect(share("vlan1 vlan1 vlan1 vlan1 vlan1", 3)).to.deep.equal(["vlan1 vlan1", "vlan1 vlan1", "vlan1"]);
    expect(share("vlan1", 3)).to.deep.equal(["vlan1"]);
  });

  it("never split a tunnel network", () => {
    expect(share("vxlan1 vlan1 gre2 vxlan1 gre2 vxlan1 vlan1", 3)).to.deep.equal([
      "vxlan1 vxlan1 vxlan1",
      "gre2 gre2",
      "vlan1 vlan1",
    ]);
  });
});

import { expect } from "chai";
import type { Host } from "../../../src/model/host.js";
import { macQuota } from "../../../src/pipeline/learning.js";
import { settingsWith } from "../support/settings.js";

function quota(size: number, networks: number): number {
  const settings = settingsWith(`[ovs]\nbridge_mac_table_size = ${size}`);
  return macQuota({ settings, networks: Array(networks) } as unknown as Host);
}

describe("a network's quota of MACs", () => {
  it("is a share of the table that halves as the networks double", () => {
    expect([1, 25, 26, 50, 51, 200].map((networks) => quota(50_000, networks))).to.deep.equal([
      2000, 2000, 1000, 1000, 500, 250,
    ]);
  });

  it("is not starved by other networks, and never exceeds a small table", () => {
    expect([quota(50_000, 4094), quota(100, 1), quota(100, 4094)]).to.deep.equal([250, 100, 100]);
  });

  it("is never 0, which the switch takes for no limit", () => {
    expect(quota(0, 1)).to.equal(10);
  });
});

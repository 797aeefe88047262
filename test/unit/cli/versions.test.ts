import { readFileSync } from "node:fs";
import { expect } from "chai";
import { findOldSwitch } from "../../../src/agent/preflight.js";
import { refuseOldNode } from "../../../src/cli/node-version.js";

describe("the oldest versions", () => {
  it("of Node.js is the one in package.json", () => {
    const { engines } = JSON.parse(readFileSync("package.json", "utf8")) as { engines: { node: string } };
    for (const version of ["18.20.4", "20.9.0", "20.18.3"])
      expect(() => refuseOldNode(version)).to.throw(`${version} is too old: holdfast needs ${engines.node.slice(2)}`);
    for (const version of ["20.19.0", "22.1.0", "100.0.0"]) expect(() => refuseOldNode(version)).not.to.throw();
  });

  it("of Open vSwitch is 3.0", () => {
    const refusal = (version: string) => findOldSwitch(`ovs-vswitchd (Open vSwitch) ${version}\nDPDK 21.11.2\n`);
    expect(refusal("2.17.9")?.message).to.equal("Open vSwitch 2.17.9 is too old: holdfast needs 3.0 or later");
    expect(["3.0.0", "3.3.4-62.el9s", "10.0.90"].map(refusal)).to.deep.equal([undefined, undefined, undefined]);
  });
});

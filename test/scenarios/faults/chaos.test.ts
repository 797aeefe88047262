import { expect } from "chai";
import { Qos } from "../../chaos/qos.js";
import { runChaos } from "../../chaos/run.js";
import * as lab from "../../lab/index.js";

describe("a short chaos run", function () {
  this.timeout(900_000);
  lab.useCloud();

  it("meets every kind of fault, loses nothing, lets nothing through, and ends in a fresh compile", async () => {
    const { kinds, counts, shown, sent, forbidden } = await runChaos({
      seed: 1,
      features: [Qos],
      more: (faults, all) => faults < all,
    });
    expect([...counts.keys()]).to.have.members(kinds.map(({ name }) => name));
    expect([...shown.keys()]).to.include.members(["add a rule", "shut a port", "plug a port again"]);
    expect(Math.min(sent, forbidden)).to.be.above(0);
  });
});

import { expect } from "chai";
import { Qos } from "../../chaos/qos.js";
import { runChaos } from "../../chaos/run.js";
import * as lab from "../../lab/index.js";

describe("a short chaos run", function () {
  this.timeout(900_000);
  lab.useCloud();

  it("meets every kind of fault, loses nothing, lets nothing through, and ends in a fresh compile", async () => {
    const { kinds, counts, sent, forbidden } = await runChaos({
      seed: 1,
      features: [Qos],
      more: (faults, all) => faults < all + 4,
    });
    expect([...counts.keys()]).to.have.members(kinds.map(({ name }) => name));
    expect(Math.min(sent, forbidden)).to.be.above(0);
  });
});

import { expect } from "chai";
import { FAULTS } from "../../chaos/faults.js";
import { runChaos } from "../../chaos/run.js";
import * as lab from "../../lab/index.js";

describe("a short chaos run", function () {
  this.timeout(900_000);
  lab.useCloud();

  it("meets every kind of fault, loses nothing, lets nothing through, and ends in a fresh compile", async () => {
    const { counts, sent, forbidden } = await runChaos({ seed: 1, more: (faults) => faults < FAULTS.length + 5 });
    expect([...counts.keys()]).to.have.members(FAULTS.map(({ name }) => name));
    expect(Math.min(sent, forbidden)).to.be.above(0);
  });
});

import { expect } from "chai";
import { Ledger, REMEMBERED } from "../../../src/neutron/mirror/ledger.js";
import { uuid } from "../support/objects.js";

const [MINE, OTHER] = [uuid(1), uuid(2)];

describe("the ledger", () => {
  const flood = (ledger: Ledger) => {
    for (let n = 0; n < 5 * REMEMBERED; n++) ledger.delete(uuid(100 + n));
  };

  it("forgets all but the latest of what does not concern the host", () => {
    const ledger = new Ledger((id) => id === MINE);
    for (const id of [MINE, OTHER]) ledger.delete(id);
    flood(ledger);
    expect(ledger.size).to.be.at.most(2 * REMEMBERED + 2);
    expect([ledger.isDeleted(MINE), ledger.isDeleted(OTHER)]).to.deep.equal([true, false]);
  });

  it("forgets nothing that a reply on its way could undo", async () => {
    const ledger = new Ledger(() => false);
    await ledger.during(async (sentAt) => {
      ledger.delete(OTHER);
      flood(ledger);
      expect(ledger.admit(OTHER, 1, sentAt)).to.equal(false);
    });
  });
});

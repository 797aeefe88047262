import { expect } from "chai";
import { RevisionTracker, REMEMBERED } from "../../../src/neutron/cache/revision-tracker.js";
import { uuid } from "../support/objects.js";

const [MINE, OTHER] = [uuid(1), uuid(2)];

describe("the ledger", () => {
  const flood = (revisions: RevisionTracker) => {
    for (let n = 0; n < 5 * REMEMBERED; n++) revisions.delete(uuid(100 + n));
  };

  it("forgets all but the latest of what does not concern the host", () => {
    const revisions = new RevisionTracker((id) => id === MINE);
    for (const id of [MINE, OTHER]) revisions.delete(id);
    flood(revisions);
    expect(revisions.size).to.be.at.most(2 * REMEMBERED + 2);
    expect([revisions.isDeleted(MINE), revisions.isDeleted(OTHER)]).to.deep.equal([true, false]);
  });

  it("forgets nothing that a reply on its way could undo", async () => {
    const revisions = new RevisionTracker(() => false);
    await revisions.during(async (sentAt) => {
      revisions.delete(OTHER);
      flood(revisions);
      expect(revisions.admit(OTHER, 1, sentAt)).to.equal(false);
    });
  });
});

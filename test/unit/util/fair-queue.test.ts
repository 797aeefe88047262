import { expect } from "chai";
import { FairQueue } from "../../../src/util/fair-queue.js";

function drained(mostOfOne: number, most: number, items: string) {
  const queue = new FairQueue<string, string>(mostOfOne, most);
  for (const item of items.split(" ")) queue.add(item[0]!, item);
  const taken = Array.from({ length: queue.size }, () => queue.take());
  expect(queue.take()).to.equal(undefined);
  return taken.join(" ");
}

describe("FairQueue", () => {
  it("lets senders take turns", () => expect(drained(9, 9, "a1 a2 a3 b1 c1 b2")).to.equal("a1 b1 c1 a2 b2 a3"));
  it("keeps a sender's newest", () => expect(drained(2, 9, "a1 a2 a3 a4 b1")).to.equal("a3 b1 a4"));
  it("makes room at the cost of the longest", () => expect(drained(9, 4, "b1 a1 a2 a3 c1 d1")).to.equal("b1 a3 c1 d1"));
});

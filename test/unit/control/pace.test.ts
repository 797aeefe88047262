import { expect } from "chai";
import { Pace } from "../../../src/control/pace.js";
import { shared } from "../../../src/util/shared.js";
import { nextTurn } from "../../../src/util/turns.js";

const NEVER = new AbortController().signal;

describe("a pace", () => {
  it("lets other work in between jobs that take long", async () => {
    const [pace, order] = [new Pace(), [] as string[]];
    const slow = () => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 15);
      order.push("job");
      setImmediate(() => order.push("other"));
    };
    await Promise.all([slow, slow, slow].map((job) => pace.run(job, NEVER)));
    expect(order.join()).to.equal("job,other,job,other,job");
  });

  it("runs one job at a time, outlives one that fails, and drops one whose client has left", async () => {
    const [pace, left, order] = [new Pace(), new AbortController(), [] as string[]];
    const outcomes = Promise.allSettled([
      pace.run(() => nextTurn().then(() => order.push("first")), NEVER),
      pace.run(() => order.push("dropped"), left.signal),
      pace.run(() => JSON.parse("{"), NEVER),
      pace.run(() => order.push("last"), NEVER),
    ]);
    left.abort();
    expect((await outcomes).map(({ status }) => status === "rejected")).to.deep.equal([false, false, true, false]);
    expect(order).to.deep.equal(["first", "last"]);
  });
});

describe("shared work", () => {
  it("never gives a caller a run that began before its call", async () => {
    let runs = 0;
    const late: Promise<number>[] = [];
    const ask: () => Promise<number> = shared(async () => {
      const run = ++runs;
      if (run === 1) late.push(ask(), ask());
      await nextTurn();
      return run;
    });
    expect([...(await Promise.all([ask(), ask()])), ...(await Promise.all(late))]).to.deep.equal([1, 1, 2, 2]);
  });
});

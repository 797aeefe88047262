import { stat } from "node:fs/promises";
import { expect } from "chai";
import { mapInTurns, nextTurn, nextTurnAfter } from "../../../src/util/turns.js";

describe("mapping in turns", () => {
  async function map(length: number) {
    let gaveWay = false;
    setImmediate(() => (gaveWay = true));
    const items = Array.from({ length }, (_, index) => index);
    expect(await mapInTurns(items, String)).to.deep.equal(items.map(String));
    return gaveWay;
  }

  it("gives way during a long list, and keeps its order", async () => {
    expect(await map(10_000)).to.equal(true);
  });

  it("costs a short list no turn", async () => {
    expect(await map(100)).to.equal(false);
  });
});

describe("the next turn", () => {
  it("comes after a timer that fell due while input was handled", async () => {
    await stat(".");
    let fired = false;
    setTimeout(() => (fired = true), 1);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    await nextTurn();
    expect(fired).to.equal(true);
  });

  it("follows work for a full host's ports, but not for a few", async () => {
    const givesWay = async (length: number) => {
      let gaveWay = false;
      setImmediate(() => (gaveWay = true));
      await nextTurnAfter(Array.from({ length }));
      return gaveWay;
    };
    expect([await givesWay(10), await givesWay(2000)]).to.deep.equal([false, true]);
  });
});

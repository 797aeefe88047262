import { expect } from "chai";
import { timeStamp, timeStampOf } from "../../../src/util/clock.js";

describe("the stamp of an instant", () => {
  const { now } = Date;
  afterEach(() => void (Date.now = now));

  it("stays the same, until a step of the clock moves it along", () => {
    const instant = performance.now() - 7_200_000;
    expect(new Set(Array.from({ length: 1000 }, () => timeStampOf(instant))).size).to.equal(1);
    for (const step of [-3_600_000, 3_600_000]) {
      Date.now = () => now() + step;
      expect(timeStamp() - timeStampOf(instant)).to.be.closeTo(7_200_000, 60_000);
    }
  });
});

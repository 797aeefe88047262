import { expect } from "chai";
import { Backlog } from "../../../src/util/backlog.js";
import { FakeTimers } from "../support/fake-timers.js";

describe("a backlog", () => {
  let timers: FakeTimers;
  let backlog: Backlog<number>;

  beforeEach(() => {
    timers = new FakeTimers().install();
    backlog = new Backlog(String);
    for (const item of [0, 1, 2, 3]) backlog.add(item);
  });
  afterEach(() => timers.uninstall());

  it("counts a line from when it last moved", () => {
    timers.skip(1000 - timers.now);
    expect(backlog.oldest()).to.deep.equal({ what: "0", since: 0 });
    backlog.done(0);
    timers.skip(2000 - timers.now);
    expect(backlog.oldest()).to.deep.equal({ what: "1", since: 1000 });
    backlog.replace(new Set());
    expect(backlog.oldest()).to.equal(undefined);
  });

  it("counts an item from its first try, however the others move", () => {
    for (const item of [1, 2, 3]) {
      timers.skip(1000);
      backlog.try(0);
      backlog.done(item);
    }
    expect(backlog.oldest()).to.deep.equal({ what: "0", since: 1000 });
  });
});

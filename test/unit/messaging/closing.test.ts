import { EventEmitter } from "node:events";
import { expect } from "chai";
import type { Connection } from "../../../src/messaging/connect.js";
import { Link } from "../../../src/messaging/link.js";
import { FakeTimers } from "../support/fake-timers.js";
import { recordingLog } from "../support/settings.js";

describe("the end of a connection to the broker", () => {
  const timers = new FakeTimers();
  beforeEach(() => timers.install());
  afterEach(() => timers.uninstall());

  /** Closes a link whose broker takes this long over each operation, and lists what the broker has seen. */
  async function close(...delaysMs: number[]) {
    const seen: string[] = [];
    const began = timers.now;
    const note = (what: string) => void seen.push(`${what} at ${Math.round((timers.now - began) / 100) / 10} s`);
    const model = Object.assign(new EventEmitter(), {
      createChannel: () => Promise.resolve(new EventEmitter()),
      close: () => Promise.resolve(note("close")),
    });
    const connection = { broker: "broker", model, destroy: () => note("hang up") } as unknown as Connection;
    const operations = delaysMs.map((ms) => () => {
      note("operation");
      return new Promise((resolve) => setTimeout(resolve, ms));
    });
    const closed = new Link(connection, recordingLog()).close(operations);
    await timers.advance(10_000);
    await closed;
    return seen;
  }

  it("waits for a slow broker for as long as it answers", async () => {
    expect(await close(1500, 1500, 1500)).to.deep.equal([
      "operation at 0 s",
      "operation at 1.5 s",
      "operation at 3 s",
      "close at 4.5 s",
      "hang up at 4.5 s",
    ]);
  });

  it("hangs up after 2 s without an answer", async () => {
    expect(await close(1500, 60_000, 0)).to.deep.equal(["operation at 0 s", "operation at 1.5 s", "hang up at 3.5 s"]);
  });
});

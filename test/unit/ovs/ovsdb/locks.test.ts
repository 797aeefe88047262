import { expect } from "chai";
import { setTimeout } from "node:timers/promises";
import type { OvsdbClient } from "../../../../src/ovs/ovsdb/client.js";
import { Locks } from "../../../../src/ovs/ovsdb/locks.js";

describe("Locks, on a new connection", () => {
  const answering = (lock: () => Promise<boolean>) => ({ lock, unlock: async () => {} }) as unknown as OvsdbClient;

  async function lostAfter(reconnect: (locks: Locks) => unknown) {
    const lost: string[] = [];
    const locks = new Locks(1, (name) => lost.push(name));
    await locks.take(
      answering(async () => true),
      "agent",
    );
    await reconnect(locks);
    await setTimeout(10);
    return lost;
  }
  const refusing = answering(async () => false);

  it("loses a lock that stays refused", async () => {
    expect(await lostAfter((locks) => locks.retake(refusing))).to.deep.equal(["agent"]);
  });

  it("does not take a server's silence for a refusal", async () => {
    expect(await lostAfter((locks) => void locks.retake(answering(() => new Promise(() => {}))))).to.be.empty;
  });

  it("keeps a lock whose grant arrives together with the refusal", async () => {
    const reconnect = (locks: Locks) => Promise.all([locks.retake(refusing), locks.notice(refusing, "agent", true)]);
    expect(await lostAfter(reconnect)).to.be.empty;
  });
});

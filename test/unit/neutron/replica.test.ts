import { expect } from "chai";
import * as z from "zod";
import { NeutronApi } from "../../../src/neutron/api.js";
import { Replica } from "../../../src/neutron/replica.js";
import { BadReply } from "../../../src/neutron/rpc.js";
import { recordingLog } from "../support/settings.js";

const idOf = (letter: string) => `00000000-0000-0000-0000-00000000000${letter}`;
const object = (letter: string, value: unknown) => ({ "versioned_object.data": { id: idOf(letter), value } });
const answering = (reply: () => Promise<unknown[]>) => new NeutronApi("compute1", reply);

describe("a replica", () => {
  const schema = z.object({ value: z.number() }).transform(({ value }) => value);
  const spec = {
    type: { name: "Thing", version: "1.0" },
    what: "things",
    schema,
    key: ["id"],
  };

  it("lets no reply undo a push that has overtaken it", async () => {
    const replica = new Replica(spec, recordingLog(), () => {});
    const reply = async () => {
      replica.push({ type: "Thing", event: "deleted", objects: [object("a", 1)] });
      replica.push({ type: "Thing", event: "created", objects: [object("c", 3)] });
      expect(replica.all).to.equal(undefined);
      return [object("b", 2), object("a", 1)];
    };
    await replica.pull(answering(reply));
    expect([replica.all, replica.oldestDue]).to.deep.equal([[2, 3], undefined]);
  });

  it("keeps what it has through a failed pull and an object that it cannot read, and drops what a reply lacks", async () => {
    const log = recordingLog();
    const replica = new Replica(spec, log, () => {});
    await replica.pull(answering(async () => [object("a", 1), object("b", 2)]));
    replica.invalidate();
    await replica.pull(answering(() => Promise.reject(new Error("away")))).catch(() => {});
    expect(replica.all).to.deep.equal([1, 2]);
    await replica.pull(answering(async () => [object("a", "odd"), object("c", 3)]));
    expect(replica.all).to.deep.equal([1, 3]);
    expect(log.lines.join()).to.include(`Cannot read ${idOf("a")} of the things`);
  });

  for (const nameless of [{ id: 7 }, null, { "versioned_object.data": { value: 1 } }]) {
    it(`takes no reply with ${JSON.stringify(nameless)} for an answer, at the start or later`, async () => {
      const replica = new Replica(spec, recordingLog(), () => {});
      const pullBad = () => replica.pull(answering(async () => [object("b", 2), nameless])).catch((error) => error);
      expect(await pullBad()).to.be.instanceOf(BadReply);
      expect(replica.all).to.equal(undefined);
      await replica.pull(answering(async () => [object("a", 1)]));
      replica.invalidate();
      expect(await pullBad()).to.be.instanceOf(BadReply);
      replica.push({ type: "Thing", event: "deleted", objects: [nameless] });
      expect(replica.all).to.deep.equal([1]);
      expect(replica.oldestDue).not.to.equal(undefined);
    });
  }
});

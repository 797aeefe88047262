import { expect } from "chai";
import fc from "fast-check";
import { Duplex } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { OvsdbError, RpcRefused } from "../../../../src/ovs/ovsdb/errors.js";
import { RpcPeer } from "../../../../src/ovs/ovsdb/rpc.js";
import { JsonSplitter } from "../../../../src/ovs/ovsdb/splitter.js";

const SEEDED = { seed: 7047, numRuns: 500 };

describe("JsonSplitter", () => {
  const messages = [{ a: '}{"\\', b: ["é€😀", { c: "\\" }] }, {}, { result: [[{}], "]"] }];
  const bytes = Buffer.from(` ${messages.map((message) => JSON.stringify(message)).join("")}\n`);

  it("gives the same objects wherever the stream is cut twice", () => {
    for (let a = 0; a <= bytes.length; a++) {
      for (let b = a; b <= bytes.length; b++) {
        const splitter = new JsonSplitter();
        const chunks = [bytes.subarray(0, a), bytes.subarray(a, b), bytes.subarray(b)];
        expect(chunks.flatMap((chunk) => splitter.push(chunk))).to.deep.equal(messages);
      }
    }
  });

  it("gives back any objects, in chunks of any size", () => {
    const objects = fc.array(fc.record({ value: fc.jsonValue({ stringUnit: "grapheme" }) }));
    const property = fc.property(objects, fc.integer({ min: 1, max: 40 }), (sent, size) => {
      const stream = Buffer.from(sent.map((object) => JSON.stringify(object)).join(""));
      const [splitter, received] = [new JsonSplitter(), [] as unknown[]];
      for (let at = 0; at < stream.length; at += size) received.push(...splitter.push(stream.subarray(at, at + size)));
      expect(JSON.stringify(received)).to.equal(JSON.stringify(sent));
    });
    fc.assert(property, { ...SEEDED, numRuns: 100 });
  });

  it("refuses other protocols, malformed JSON and endless messages", () => {
    const push = (text: string) => () => new JsonSplitter(20).push(Buffer.from(text));
    expect(push("HTTP/1.1 400")).to.throw(OvsdbError, "does not speak");
    expect(push("{nonsense}")).to.throw(OvsdbError, "malformed");
    expect(push(`{"${"a".repeat(20)}`)).to.throw(OvsdbError, "over 20 bytes");
  });
});

describe("RpcPeer", () => {
  function converse() {
    const [sent, heard] = [[] as unknown[], [] as unknown[]];
    const stream = new Duplex({
      read() {},
      write(chunk, _encoding, done) {
        sent.push(JSON.parse(String(chunk)));
        done();
      },
    });
    const peer = new RpcPeer(stream, {
      onNotification: (method) => heard.push(method),
      onClose: (reason) => heard.push(reason),
    });
    const receive = (...messages: unknown[]) =>
      stream.emit("data", Buffer.from(messages.map((message) => JSON.stringify(message)).join("")));
    const call = () => peer.call("ask", [], (result) => result).catch((error: unknown) => error);
    return { peer, stream, sent, heard, receive, call };
  }

  it("matches replies to calls, in any order", async () => {
    const { call, receive } = converse();
    const [first, second] = [call(), call()];
    receive({ id: 9, result: "stray" }, { id: 1, error: "no\n" }, { id: 0, result: "yes", error: null });
    expect(await first).to.equal("yes");
    expect(await second)
      .to.be.instanceOf(RpcRefused)
      .and.include({ message: "no" });
  });

  it("reads a reply before the notification that follows it", async () => {
    const { peer, receive, heard } = converse();
    const call = peer.call("monitor", [], () => heard.push("snapshot"));
    receive({ id: 0, result: {} }, { id: null, method: "update2", params: [] });
    await call;
    expect(heard).to.deep.equal(["snapshot", "update2"]);
  });

  it("answers an echo", () => {
    const { receive, sent } = converse();
    receive({ id: "echo", method: "echo", params: [1] });
    expect(sent).to.deep.equal([{ id: "echo", result: [1], error: null }]);
  });

  it("rejects pending and later calls when the stream ends", async () => {
    const { call, stream, heard } = converse();
    const pending = call();
    stream.destroy();
    await setImmediate();
    expect(heard).to.have.length(1);
    for (const outcome of [await pending, await call()])
      expect(outcome).to.equal(heard[0]).and.be.instanceOf(OvsdbError);
  });

  it("lets an error that it did not foresee through", () => {
    const { peer, receive } = converse();
    void peer.call("ask", [], () => JSON.parse("{"));
    expect(() => receive({ id: 0, result: 1 })).to.throw(SyntaxError);
  });

  it("settles its calls and throws nothing, whatever arrives", async () => {
    const field = fc.oneof(fc.constantFrom(null, 0, "echo", []), fc.jsonValue({ maxDepth: 1 }));
    const message = fc.record(
      { id: field, method: field, params: field, result: field, error: field },
      { requiredKeys: [] },
    );
    const piece = fc.oneof(
      message.map((fields) => JSON.stringify(fields)),
      fc.constantFrom("{", "}", '"', "\\", "[", "\0"),
    );
    const property = fc.asyncProperty(fc.array(piece), async (pieces) => {
      const { peer, stream, call, heard } = converse();
      const pending = call();
      for (const text of pieces) stream.emit("data", Buffer.from(text));
      peer.close();
      await pending;
      expect(heard.filter((item) => item instanceof OvsdbError)).to.have.length(1);
    });
    await fc.assert(property, SEEDED);
  });
});

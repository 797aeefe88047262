import { expect } from "chai";
import fc from "fast-check";
import { Duplex } from "node:stream";
import { Channel } from "../../../../src/ovs/openflow/channel.js";
import { SwitchError } from "../../../../src/ovs/openflow/errors.js";
import { BARRIER, Type, encode, readFlowEvents, readPause } from "../../../../src/ovs/openflow/messages.js";

const hex = (text: string) => Buffer.from(text.replaceAll(" ", ""), "hex");
const MONITOR_REPLY = hex("ffff 0000 00000000 4f4e4600 0000074e");

function converse() {
  const [sent, heard] = [[] as Buffer[], [] as unknown[]];
  const stream = new Duplex({
    read() {},
    write(chunk, _encoding, done) {
      sent.push(chunk);
      done();
    },
  });
  const channel = new Channel(stream, "br-int", 60_000, {
    onMessage: (message) => heard.push(...readFlowEvents(message), readPause(message)),
    onClose: (reason) => heard.push(reason),
  });
  return { channel, sent, heard, receive: (bytes: Buffer) => stream.emit("data", bytes) };
}

describe("OpenFlow channel", () => {
  it("reads updates, an echo and a reply wherever the stream is cut", async () => {
    const update = (table: string) =>
      hex(`0020 0001 0002 0009 0000 0000 0008 ${table} 00 0000000000000007 00010004 00000000`);
    const bytes = Buffer.concat([
      encode({ type: Type.multipartReply, body: Buffer.concat([MONITOR_REPLY, update("fe"), update("05")]) }, 0),
      encode({ type: Type.echoRequest, body: hex("abcd") }, 2),
      encode({ type: Type.barrierReply, body: hex("") }, 2),
    ]);
    for (let cut = 0; cut <= bytes.length; cut++) {
      const { channel, sent, heard, receive } = converse();
      const barrier = channel.request(BARRIER);
      receive(bytes.subarray(0, cut));
      receive(bytes.subarray(cut));
      await barrier;
      expect(heard).to.deep.equal([{ event: "deleted", table: 5, cookie: 7n }, undefined]);
      expect(sent.at(-1)).to.deep.equal(hex("04 03 000a 00000002 abcd"));
      channel.close();
    }
  });

  it("fails a request at once on an error, even one with a garbled xid", async () => {
    for (const xid of [2, 99]) {
      const { channel, receive } = converse();
      const outcome = channel.request(BARRIER).catch((error: unknown) => error);
      receive(encode({ type: Type.error, body: hex("0001 0006") }, xid));
      expect(await outcome)
        .to.be.instanceOf(SwitchError)
        .with.property("message")
        .that.contains("type 1, code 6");
      channel.close();
    }
  });

  it("throws nothing, whatever arrives", () => {
    const bytes = fc
      .array(fc.constantFrom(0, 0, 0, 1, 4, 24, 255), { maxLength: 60, size: "max" })
      .map((list) => Buffer.from(list));
    const body = fc.oneof(
      bytes,
      bytes.map((rest) => Buffer.concat([MONITOR_REPLY, rest])),
    );
    const message = fc
      .record({ type: fc.constantFrom(...Object.values(Type)), body })
      .map((fields) => encode(fields, 0));
    const property = fc.property(fc.array(fc.oneof(message, message, bytes)), (chunks) => {
      const { channel, heard, receive } = converse();
      chunks.forEach(receive);
      channel.close();
      expect(heard.filter((item) => item instanceof SwitchError)).to.have.length(1);
    });
    fc.assert(property, { seed: 13, numRuns: 2000 });
  });
});

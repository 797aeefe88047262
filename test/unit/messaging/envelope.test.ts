import { deflateSync, gzipSync } from "node:zlib";
import { expect } from "chai";
import fc from "fast-check";
import {
  BadMessage,
  decodeCast,
  decodeReply,
  encodeRequest,
  MAX_CAST_VALUES,
  MAX_MESSAGE_BYTES,
  MAX_REPLY_VALUES,
  TooLarge,
} from "../../../src/messaging/envelope.js";
import { RecentIds } from "../../../src/messaging/listener.js";

const SEEDED = { seed: 5672, numRuns: 400 };
const body = (content: string | Buffer, compression?: string) => ({
  content: Buffer.from(content),
  properties: { headers: { compression } },
});
const envelope = (payload: unknown, version = "2.0") =>
  JSON.stringify({ "oslo.version": version, "oslo.message": JSON.stringify(payload) });
const payloadOf = (content: Buffer) => JSON.parse(JSON.parse(content.toString())["oslo.message"]);
const request = { topic: "q-plugin", method: "pull", version: "1.1", args: { id: 1 } };

describe("the oslo.messaging envelope", () => {
  it("tells a call from a cast, and asks for no heartbeats unless told to", () => {
    expect(payloadOf(encodeRequest(request))).not.to.have.any.keys("_msg_id", "_reply_q", "namespace");
    const call = payloadOf(encodeRequest(request, { callId: "c", queue: "q" }));
    expect(call).to.include({ _msg_id: "c", _reply_q: "q", _timeout: null, _context_is_admin: true });
    expect(call._unique_id).to.match(/^[0-9a-f]{32}$/);
  });

  it("takes a bare payload, and both kinds of gzip", () => {
    const text = envelope({ method: "push" });
    const gzipped = [deflateSync(text), gzipSync(text)].map((content) => body(content, "application/x-gzip"));
    for (const each of [body('{"method": "push"}'), ...gzipped]) expect(decodeCast(each).method).to.equal("push");
  });

  it("never takes a reply without a result for an answer of null", () => {
    const reply = (fields: object) => decodeReply(body(envelope({ _msg_id: "c", ...fields })));
    expect(reply({ ending: true, result: null })).to.deep.equal({ callId: "c", kind: "result", result: null });
    expect(reply({ ending: false, result: null }).kind).to.equal("working");
    for (const fields of [{ ending: true }, { result: [] }, { ending: true, result: [], failure: "" }]) {
      expect(() => reply(fields)).to.throw(BadMessage);
    }
  });

  it("says why it cannot read a message", () => {
    expect(() => decodeCast(body(envelope({}, "3.0")))).to.throw(BadMessage, "not version 2");
    expect(() => decodeCast(body("x", "application/x-bz2"))).to.throw(BadMessage, "kombu_compression");
    expect(() => decodeCast(body("x", "application/x-gzip"))).to.throw(BadMessage, "damaged");
    const content = Buffer.alloc(MAX_MESSAGE_BYTES + 1);
    expect(() => decodeCast({ content, properties: {} })).to.throw(BadMessage, "larger than 128 MiB");
    const packed = body(deflateSync(content, { level: 1 }), "application/x-gzip");
    expect(() => decodeCast(packed)).to.throw(BadMessage, "larger than 128 MiB");
  });

  it("parses no text that is small but has millions of values, however it hides them", () => {
    for (const [decode, most] of [
      [decodeCast, MAX_CAST_VALUES],
      [decodeReply, MAX_REPLY_VALUES],
    ] as const) {
      const wrap = (value: string) => `{"method":"push","_msg_id":"c","ending":true,"result":${value}}`;
      const nested = wrap("[".repeat(most) + "]".repeat(most));
      const escaped = `{"oslo.version":"2.0","oslo.message":${JSON.stringify(nested).replaceAll("[", "\\u005b")}}`;
      for (const text of [nested, escaped, wrap(`[${"0,".repeat(most)}0]`)])
        expect(() => decode(body(text))).to.throw(TooLarge);
    }
  });

  it("carries any arguments unchanged", () => {
    const args = fc.dictionary(fc.string(), fc.jsonValue({ stringUnit: "binary" }));
    const property = fc.property(args, (value) => {
      const cast = decodeCast(body(encodeRequest({ ...request, args: value })));
      expect(JSON.stringify(cast.args)).to.equal(JSON.stringify(value));
    });
    fc.assert(property, SEEDED);
  });

  it("meets any damage with a BadMessage that quotes nothing", () => {
    const field = fc.oneof(fc.jsonValue(), fc.json(), fc.constant("secret"));
    const names = ["method", "args", "_unique_id", "_msg_id", "failure", "ending", "result"];
    const payload = fc.record(Object.fromEntries(names.map((name) => [name, field])), { requiredKeys: [] });
    const whole = payload.map((fields) => envelope({ _context_auth_token: "secret", _msg_id: "c", ...fields }));
    const damaged = fc
      .tuple(whole, fc.nat(200), fc.nat(5), fc.string({ maxLength: 2 }))
      .map(([text, at, cut, insert]) => text.slice(0, at) + insert + text.slice(at + cut));
    const bytes = fc.uint8Array().map((array) => Buffer.from(array));
    const outcomes = new Set<string>();
    const property = fc.property(fc.oneof(whole, damaged, bytes), (content) => {
      for (const decode of [decodeCast, decodeReply]) {
        try {
          decode(body(content));
          outcomes.add(decode.name);
        } catch (error) {
          expect(error).to.be.instanceOf(BadMessage);
          expect((error as Error).message)
            .to.match(/^its? [\w ]+$/)
            .and.not.include("secret");
          outcomes.add("refused");
        }
      }
    });
    fc.assert(property, SEEDED);
    expect([...outcomes]).to.have.members(["decodeCast", "decodeReply", "refused"]);
  });

  it("keeps any exception of the server to one bounded line", () => {
    const text = fc.string({ unit: "binary-ascii", maxLength: 2000, size: "max" });
    const property = fc.property(text, text, (name, message) => {
      const reply = decodeReply(body(envelope({ _msg_id: "c", failure: JSON.stringify({ class: name, message }) })));
      expect(reply.kind === "failure" && reply.error.message).to.match(/^\P{Cc}{1,1002}$/u);
    });
    fc.assert(property, { ...SEEDED, numRuns: 100 });
  });
});

describe("recent ids", () => {
  it("remembers as many as it promises, and forgets old ones", () => {
    const recent = new RecentIds(8);
    for (let n = 0; n < 100; n++) {
      expect(recent.repeats(`${n}`)).to.equal(false);
      expect(recent.repeats(`${Math.max(0, n - 7)}`)).to.equal(true);
    }
    expect(recent.repeats("83")).to.equal(false);
  });
});

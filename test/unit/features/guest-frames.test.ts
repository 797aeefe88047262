// The parsers that read what guests send. tools/fuzz runs this file for longer, with a new seed.
import { expect } from "chai";
import fc from "fast-check";
import { answerFrame } from "../../../src/features/dhcp/answer.js";
import { encodeExtraOption } from "../../../src/features/dhcp/extra-options.js";
import { encodeLeases } from "../../../src/features/dhcp/lease.js";
import { decodeV4, decodeV6, encodeV4, encodeV6, uint } from "../../../src/features/dhcp/tlv.js";
import { readDatagram } from "../../../src/features/dhcp/udp.js";
import { renderFrame } from "../../../src/features/log/render.js";
import { frameOf, leasesWith, messageV4 } from "./dhcp-client.js";

const runs = { seed: Number(process.env.HOLDFAST_SEED ?? 2131), numRuns: Number(process.env.HOLDFAST_CASES ?? 1000) };

const bytes = (maxLength: number) => fc.uint8Array({ maxLength, size: "max" }).map((array) => Buffer.from(array));
const sized = (length: number) => fc.uint8Array({ minLength: length, maxLength: length }).map((it) => Buffer.from(it));
const options = (codes: number[], value: fc.Arbitrary<Buffer>) =>
  fc.array(fc.tuple(fc.constantFrom(...codes), value), { maxLength: 8 });

const requestV4 = fc
  .tuple(fc.nat(9), options([12, 50, 53, 54, 55, 61], fc.oneof(sized(4), bytes(300))))
  .map(([type, more]) => frameOf(4, messageV4(type, more)));
const iaNa = fc
  .tuple(sized(12), options([5, 13], fc.oneof(sized(24), bytes(30))))
  .map(([head, inner]) => Buffer.concat([head, encodeV6(inner)]));
const requestV6 = fc
  .tuple(fc.nat(12), bytes(140), iaNa, options([1, 2, 3, 6, 25], bytes(200)))
  .map(([type, client, addresses, more]) =>
    frameOf(6, Buffer.concat([uint(1, type, 1, 2, 3), encodeV6([[1, client], [3, addresses], ...more])])),
  );

/** Random bytes seldom get past the first header, so a good frame is damaged instead. */
function damaged(frames: fc.Arbitrary<Buffer>): fc.Arbitrary<Buffer> {
  const edits = fc.array(fc.tuple(fc.oneof(fc.nat(80), fc.nat(700)), fc.nat(255)), { maxLength: 3 });
  return fc.tuple(frames, edits, fc.option(fc.nat(400), { freq: 2 })).map(([frame, changes, length]) => {
    const copy = Buffer.from(frame);
    for (const [at, value] of changes) copy[at] = value;
    return copy.subarray(0, length ?? undefined);
  });
}

describe("the parsers of guests' frames, on generated input", () => {
  for (const [family, requests] of [
    [4, requestV4],
    [6, requestV6],
  ] as const) {
    it(`give a DHCPv${family} request no answer, or one whole answer that fits any link`, () => {
      const userdata = encodeLeases(leasesWith(family));
      let answered = 0;
      const property = fc.property(damaged(requests), (frame) => {
        const answer = answerFrame(frame, userdata);
        if (!answer) return;
        answered++;
        const { payload } = readDatagram(answer)!;
        expect(family === 4 ? decodeV4(payload.subarray(240)) : decodeV6(payload.subarray(4))).to.not.equal(undefined);
        expect(answer.length - 14).to.be.at.most(family === 4 ? 576 : 1280);
      });
      fc.assert(property, runs);
      expect(answered).to.be.above(runs.numRuns / 20);
    });

    it(`survive a damaged DHCPv${family} lease in the switch`, () => {
      const leases = damaged(fc.constant(encodeLeases(leasesWith(family))));
      const property = fc.property(requests, leases, (frame, userdata) => {
        const answer = answerFrame(frame, userdata);
        return !answer || readDatagram(answer) !== undefined;
      });
      fc.assert(property, runs);
    });
  }

  it("read back the options that they write, however long", () => {
    const all = fc.uniqueArray(fc.tuple(fc.integer({ min: 1, max: 254 }), bytes(600)), { selector: ([code]) => code });
    const property = fc.property(all, (written) => {
      expect([...decodeV4(encodeV4(written))!]).to.deep.equal(written);
      expect(decodeV6(encodeV6(written))).to.deep.equal(written);
    });
    fc.assert(property, runs);
  });

  it("take any extra DHCP option, or say why not", () => {
    const name = fc.oneof(fc.nat(70_000).map(String), fc.nat(260).map(String), fc.string());
    const piece = fc.constantFrom(...',:./[]"- aF', "0", "10", "255", "4294967296", "10.0.0.1", "fd00::1", "é");
    const value = fc.array(piece, { maxLength: 9 }).map((pieces) => pieces.join(""));
    const property = fc.property(name, value, fc.constantFrom(4, 6), (key, text, family) => {
      const option = encodeExtraOption(key, text, family);
      return typeof option === "string" || (option[0] > 0 && option[0] < (family === 4 ? 256 : 65536));
    });
    fc.assert(property, runs);
  });

  it("render any frame as one line that has none of the guest's text", () => {
    const protocols = fc.constantFrom(0, 1, 6, 17, 44, 58, 60, 132);
    const ip = fc.tuple(fc.constantFrom(4, 6), protocols, bytes(120)).map(([family, protocol, rest]) => {
      const header = frameOf(family, Buffer.alloc(0)).subarray(0, -8);
      header[family === 4 ? 23 : 20] = protocol;
      return Buffer.concat([header, rest, Buffer.from("\n action=ACCEPT")]);
    });
    const other = fc
      .tuple(fc.constantFrom(0x806, 0x8100), bytes(60))
      .map(([type, rest]) => Buffer.concat([Buffer.alloc(12), uint(2, type), rest]));
    const property = fc.property(damaged(fc.oneof(ip, other)), (frame) => {
      expect(renderFrame(frame))
        .to.match(/^[\w ()[\]=,:.'\\]*$/)
        .and.not.include("action");
    });
    fc.assert(property, runs);
  });
});

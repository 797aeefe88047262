import { expect } from "chai";
import fc from "fast-check";
import { describePacket } from "../../../src/control/advice.js";
import { readFrame } from "../../../src/features/drops/frame.js";

const MACS = "020000000002020000000001";
const [V4, V6] = ["0a0000010a000002", `fe80${"00".repeat(13)}01ff02${"00".repeat(13)}02`];
const read = (hex: string) => describePacket(readFrame(Buffer.from(MACS + hex, "hex"))!).replace(/ \([\w:]+\)/g, "");

describe("a sampled frame", () => {
  it("is read through tags, options and extension headers", () => {
    expect(read(`810000050800460000000000000040060000${V4}0000000030390016`)).to.equal(
      "tcp 10.0.0.1:12345 -> 10.0.0.2:22",
    );
    expect(read(`86dd6000000000000001${V6}110000000000000002220223`)).to.equal("udp [fe80::1]:546 -> [ff02::2]:547");
  });

  it("has no ports if it is a later fragment", () => {
    expect(read(`0800450000000000001040110000${V4}30390016`)).to.equal("udp 10.0.0.1 -> 10.0.0.2");
    expect(read(`86dd6000000000002c01${V6}110000100000000002220223`)).to.equal("udp fe80::1 -> ff02::2");
  });

  it("gives only addresses, numbers and our own words, whatever a guest writes", () => {
    const type = fc.constantFrom(
      "0800",
      "0806",
      "86dd",
      "8100",
      "81000005",
      "86dd6000000000000001",
      "86dd6000000000003a01",
    );
    fc.assert(
      fc.property(type, fc.uint8Array({ maxLength: 120, size: "max" }), (head, rest) => {
        expect(read(head + Buffer.from(rest).toString("hex"))).to.match(/^[\w .:/[\]>-]+$/);
      }),
      { numRuns: 1000 },
    );
  });
});

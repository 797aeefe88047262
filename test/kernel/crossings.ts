/** Single frames that must or must not get through. */
import { expect } from "chai";
import * as lab from "../lab/index.js";

export interface Crossing {
  what: string;
  from: lab.Machine;
  to: lab.Machine;
  frame: Buffer;
}

/** Sends each frame once, and asserts that all of them arrive, or none. */
export async function expectCrossings(crossings: readonly Crossing[], pass: boolean): Promise<void> {
  const receivers = [...new Set(crossings.map(({ to }) => to))];
  const captures = await Promise.all(receivers.map((to) => lab.Capture.start(to)));
  const arrived = ({ to, frame }: Crossing): boolean => {
    const { payload, source } = lab.parseFrame(frame);
    return captures[receivers.indexOf(to)]!.frames.some(
      (seen) => seen.source === source && seen.payload.equals(payload),
    );
  };
  const wrong = () => crossings.filter((crossing) => arrived(crossing) !== pass);
  for (const { from, frame } of crossings) await lab.inject(from, frame);
  // If they never come, the assertion names them.
  if (pass) await lab.waitFor("the frames", () => wrong().length === 0, { seconds: 10 }).catch(() => undefined);
  else await lab.sleep(1000);
  await Promise.all(captures.map((capture) => capture.stop()));
  const names = wrong().map(({ what, from, to }) => `${what}, from ${from.name} to ${to.name}`);
  expect(names, pass ? "dropped" : "let through").to.deep.equal([]);
}

function crc32c(bytes: Buffer): number {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc >>> 0;
}

/** Makes an IPv6 frame that has only SCTP's ports into an INIT, or its acknowledgement, which conntrack accepts. */
export function withSctpChunk(frame: Buffer, chunk: "init" | "init-ack"): Buffer {
  const [headers, sctp] = [Buffer.from(frame.subarray(0, 54)), Buffer.alloc(32)];
  frame.copy(sctp, 0, 54, 58);
  const [verificationTag, type, initiateTag] = chunk === "init" ? [0, 1, 77] : [77, 2, 88];
  sctp.writeUInt32BE(verificationTag, 4);
  sctp.writeUInt8(type, 12);
  sctp.writeUInt16BE(20, 14);
  sctp.writeUInt32BE(initiateTag, 16);
  sctp.writeUInt32LE(crc32c(sctp), 8);
  headers.writeUInt16BE(sctp.length, 18);
  return Buffer.concat([headers, sctp]);
}

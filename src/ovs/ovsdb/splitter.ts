import { OvsdbError } from "./errors.js";
import type { JsonObject } from "../../util/json.js";

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const OPEN = 0x7b;
const CLOSE = 0x7d;
const BLANKS = [0x20, 0x09, 0x0a, 0x0d];

/** The snapshot of a switch with 2,000 ports is about a megabyte. */
const LONGEST_MESSAGE = 128 * 1024 * 1024;

/**
 * Cuts a byte stream into JSON objects. OVS puts nothing between them, so only the braces tell where one ends.
 * No byte of a multi-byte character is ASCII, so a chunk may end anywhere.
 */
export class JsonSplitter {
  private pieces: Buffer[] = [];
  private length = 0;
  private depth = 0;
  private inString = false;
  private escaped = false;

  constructor(private readonly longestMessage = LONGEST_MESSAGE) {}

  /** The objects that this chunk completes. After an `OvsdbError` the stream is of no more use. */
  push(chunk: Buffer): JsonObject[] {
    const messages: JsonObject[] = [];
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] ?? 0;
      if (this.inString) {
        if (this.escaped) this.escaped = false;
        else if (byte === BACKSLASH) this.escaped = true;
        else if (byte === QUOTE) this.inString = false;
      } else if (byte === OPEN) {
        if (this.depth++ === 0) start = at;
      } else if (this.depth === 0) {
        if (!BLANKS.includes(byte)) throw new OvsdbError("the peer does not speak JSON-RPC");
      } else if (byte === QUOTE) {
        this.inString = true;
      } else if (byte === CLOSE && --this.depth === 0) {
        this.keep(chunk.subarray(start, at + 1));
        messages.push(this.take());
      }
    }
    if (this.depth > 0) this.keep(chunk.subarray(start));
    return messages;
  }

  private keep(piece: Buffer): void {
    this.length += piece.length;
    if (this.length > this.longestMessage) throw new OvsdbError(`a message is over ${this.longestMessage} bytes long`);
    this.pieces.push(piece);
  }

  private take(): JsonObject {
    const text = Buffer.concat(this.pieces).toString();
    this.pieces = [];
    this.length = 0;
    try {
      return JSON.parse(text) as JsonObject;
    } catch {
      throw new OvsdbError("the peer sent malformed JSON");
    }
  }
}

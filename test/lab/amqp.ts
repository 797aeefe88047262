/** As much of AMQP 0-9-1's framing as the proxy needs. */
const [METHOD, HEADER, BODY, END] = [1, 2, 3, 0xce];
const OPEN_CHANNEL = (20 << 16) + 10;
const BASIC = 60 << 16;
export const [CONSUME, PUBLISH, DELIVER, ACK] = [BASIC + 20, BASIC + 40, BASIC + 60, BASIC + 80];

/** One frame, or the frames of one whole message. */
export interface Unit {
  channel: number;
  /** Class and method, or 0 for a heartbeat. */
  method: number;
  frames: Buffer[];
}

function frame(type: number, channel: number, payload: Buffer): Buffer {
  const head = Buffer.from([type, channel >> 8, channel & 0xff, 0, 0, 0, 0]);
  head.writeUInt32BE(payload.length, 3);
  return Buffer.concat([head, payload, Buffer.from([END])]);
}

/** Returns a function that takes the bytes of one direction and reports whole units. */
export function splitter(onUnit: (unit: Unit) => void): (chunk: Buffer) => void {
  const partial = new Map<number, Unit & { missing: number }>();
  let unread: Buffer = Buffer.alloc(0);

  function onFrame(bytes: Buffer): void {
    const [type, channel] = [bytes[0], bytes.readUInt16BE(1)];
    const message = partial.get(channel);
    if (message && (type === HEADER || type === BODY)) {
      message.frames.push(bytes);
      message.missing = type === HEADER ? Number(bytes.readBigUInt64BE(11)) : message.missing - (bytes.length - 8);
      if (message.missing > 0) return;
      partial.delete(channel);
      return onUnit(message);
    }
    const unit = { channel, method: type === METHOD ? bytes.readUInt32BE(7) : 0, frames: [bytes] };
    if (unit.method === PUBLISH || unit.method === DELIVER) partial.set(channel, { ...unit, missing: 0 });
    else onUnit(unit);
  }

  return (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= 8) {
      const length = unread.toString("latin1", 0, 4) === "AMQP" ? 8 : unread.readUInt32BE(3) + 8;
      if (unread.length < length) return;
      onFrame(unread.subarray(0, length));
      unread = unread.subarray(length);
    }
  };
}

/** Two short strings, and the offset after them. */
function twoStrings(bytes: Buffer, at: number): [string, string, number] {
  const second = at + 1 + bytes[at]!;
  const end = second + 1 + bytes[second]!;
  return [bytes.toString("utf8", at + 1, second), bytes.toString("utf8", second + 1, end), end];
}

function deliveryTagAt(bytes: Buffer): number {
  return 12 + bytes[11]!;
}

export function routeOf({ method, frames: [bytes] }: Unit): { exchange: string; routingKey: string } {
  const [exchange, routingKey] = twoStrings(bytes!, method === PUBLISH ? 13 : deliveryTagAt(bytes!) + 9);
  return { exchange, routingKey };
}

export function bodyOf({ frames }: Unit): string {
  return Buffer.concat(frames.slice(2).map((bytes) => bytes.subarray(7, -1))).toString();
}

export function withBody(unit: Unit, text: string): Unit {
  const body = Buffer.from(text);
  const header = Buffer.from(unit.frames[1]!);
  header.writeBigUInt64BE(BigInt(body.length), 11);
  const frames = [unit.frames[0]!, header];
  for (let at = 0; at < body.length; at += 4000) frames.push(frame(BODY, unit.channel, body.subarray(at, at + 4000)));
  return { ...unit, frames };
}

/** Whether the consumer that this unit starts acknowledges its deliveries. */
export function acknowledges({ frames: [bytes] }: Unit): boolean {
  return (bytes![twoStrings(bytes!, 13)[2]]! & 2) === 0;
}

export function ackFor({ channel, frames: [bytes] }: Unit): Buffer {
  const payload = Buffer.alloc(13);
  payload.writeUInt32BE(ACK);
  bytes!.copy(payload, 4, deliveryTagAt(bytes!), deliveryTagAt(bytes!) + 8);
  return frame(METHOD, channel, payload);
}

/**
 * Follows one connection's acknowledgements. One for "all up to this" also covers the deliveries that are being held,
 * and the broker closes a channel that acknowledges a delivery twice.
 */
export class Acknowledgements {
  private readonly upTo = new Map<number, bigint>();

  /** Takes each frame on its way to the broker, and says whether it acknowledges what already is. */
  repeats(bytes: Buffer): boolean {
    const [channel, method] = [bytes.readUInt16BE(1), bytes[0] === METHOD ? bytes.readUInt32BE(7) : 0];
    if (method === OPEN_CHANNEL) this.upTo.delete(channel);
    if (method !== ACK) return false;
    const tag = bytes.readBigUInt64BE(11);
    if (tag <= (this.upTo.get(channel) ?? 0n)) return true;
    if (bytes[19]! & 1) this.upTo.set(channel, tag);
    return false;
  }
}

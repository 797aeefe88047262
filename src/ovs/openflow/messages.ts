// The few OpenFlow 1.3 messages that the agent speaks itself. Flows are written by ovs-ofctl.

import { SwitchError } from "./errors.js";

const VERSION = 4;
export const HEADER_LENGTH = 8;

export const Type = {
  hello: 0,
  error: 1,
  echoRequest: 2,
  echoReply: 3,
  experimenter: 4,
  flowMod: 14,
  multipartRequest: 18,
  multipartReply: 19,
  barrierRequest: 20,
  barrierReply: 21,
} as const;

/** A message without its header. */
export interface Message {
  readonly type: number;
  readonly body: Buffer;
}

export interface FlowEvent {
  readonly event: "added" | "modified" | "deleted";
  readonly cookie: bigint;
  readonly table: number;
}

const NICIRA = 0x2320;
const NICIRA_CT_FLUSH_ZONE = 29;
const ONF = 0x4f4e4600;
const ONF_FLOW_MONITOR = 1870;
const ONF_MONITOR_PAUSED = 1871;
const ONF_MONITOR_RESUMED = 1872;
const MULTIPART_FLOW = 1;
const MULTIPART_AGGREGATE = 2;
const MULTIPART_METER = 9;
const MULTIPART_EXPERIMENTER = 0xffff;
const MULTIPART_MORE = 1;
const DELETE_STRICT = 4;
const ALL_TABLES = 0xff;
/** Holds ovs-vswitchd's own flows, with cookie 0. Dumps leave it out, but monitors and counts by cookie do not. */
export const INTERNAL_TABLE = 254;
const ANY = 0xffffffff;
const ALL_ONES = 0xffffffffffffffffn;
/** OVS takes no monitor that asks for the initial list alone, so that one also asks for modifications. */
const MONITOR_FLAGS = { initial: 0b1001, changes: 0b1110 };
const EVENTS = ["added", "deleted", "modified"] as const;
const UPDATE_LENGTH = 24;

function unsigned(bytes: number): (value: number) => Buffer {
  return (value) => {
    const buffer = Buffer.alloc(bytes);
    buffer.writeUIntBE(value, 0, bytes);
    return buffer;
  };
}
const [u8, u16, u32] = [unsigned(1), unsigned(2), unsigned(4)];

function u64(value: bigint): Buffer {
  const buffer = Buffer.alloc(8);
  buffer.writeBigUInt64BE(value);
  return buffer;
}

function pad(bytes: number): Buffer {
  return Buffer.alloc(bytes);
}

function message(type: number, ...fields: Buffer[]): Message {
  return { type, body: Buffer.concat(fields) };
}

function multipart(kind: number, ...fields: Buffer[]): Message {
  return message(Type.multipartRequest, u16(kind), pad(6), ...fields);
}

const MATCH_ALL = Buffer.concat([u16(1), u16(4), pad(4)]);

export function encode({ type, body }: Message, xid: number): Buffer {
  return Buffer.concat([u8(VERSION), u8(type), u16(HEADER_LENGTH + body.length), u32(xid), body]);
}

/** With a bitmap that offers this version alone. */
export const HELLO = message(Type.hello, u16(1), u16(8), u32(1 << VERSION));
export const ECHO = message(Type.echoRequest);
export const BARRIER = message(Type.barrierRequest);

/** A delete that matches nothing, since OpenFlow lets no flow have the cookie of all ones. */
export const DELETE_NOTHING = message(
  Type.flowMod,
  ...[u64(ALL_ONES), u64(ALL_ONES), u8(0), u8(DELETE_STRICT), pad(6)],
  ...[u32(ANY), u32(ANY), u32(ANY), pad(4), MATCH_ALL],
);

/** Asks for the flows that are there, or for all changes from now on. Neither comes with actions. */
export function monitorRequest(what: keyof typeof MONITOR_FLAGS): Message {
  const request = [u32(0), u16(MONITOR_FLAGS[what]), u16(MATCH_ALL.length), u32(ANY), u8(ALL_TABLES), pad(3)];
  return multipart(MULTIPART_EXPERIMENTER, u32(ONF), u32(ONF_FLOW_MONITOR), ...request, MATCH_ALL);
}

export function countRequest(cookie: bigint | undefined, table = ALL_TABLES): Message {
  const filter = cookie === undefined ? [pad(16)] : [u64(cookie), u64(ALL_ONES)];
  return multipart(MULTIPART_AGGREGATE, u8(table), pad(3), u32(ANY), u32(ANY), pad(4), ...filter, MATCH_ALL);
}

export function flowStatsRequest(table: number): Message {
  return multipart(MULTIPART_FLOW, u8(table), pad(3), u32(ANY), u32(ANY), pad(20), MATCH_ALL);
}

export function meterStatsRequest(): Message {
  return multipart(MULTIPART_METER, u32(ANY), pad(4));
}

export function flushZoneRequest(zone: number): Message {
  return message(Type.experimenter, u32(NICIRA), u32(NICIRA_CT_FLUSH_ZONE), pad(6), u16(zone));
}

function need(body: Buffer, length: number): Buffer {
  if (body.length < length) throw new SwitchError("the switch sent a truncated OpenFlow message");
  return body;
}

export function hasMoreParts({ type, body }: Message): boolean {
  return type === Type.multipartReply && (need(body, 8).readUInt16BE(2) & MULTIPART_MORE) !== 0;
}

export function readError({ body }: Message): SwitchError {
  return new SwitchError(`OpenFlow error of type ${need(body, 4).readUInt16BE(0)}, code ${body.readUInt16BE(2)}`);
}

export function readCount({ body }: Message): number {
  return need(body, 28).readUInt32BE(24);
}

/** True if the message pauses the monitor, false if it resumes it, and otherwise undefined. */
export function readPause({ type, body }: Message): boolean | undefined {
  if (type !== Type.experimenter || need(body, 8).readUInt32BE(0) !== ONF) return undefined;
  const kind = body.readUInt32BE(4);
  return kind === ONF_MONITOR_PAUSED || kind === ONF_MONITOR_RESUMED ? kind === ONF_MONITOR_PAUSED : undefined;
}

/** Nothing, unless the message is from a flow monitor. */
export function readFlowEvents({ type, body }: Message): FlowEvent[] {
  if (type !== Type.multipartReply || need(body, 8).readUInt16BE(0) !== MULTIPART_EXPERIMENTER) return [];
  const events = [];
  for (let at = 16; at < body.length;) {
    const length = need(body, at + 4).readUInt16BE(at);
    const event = EVENTS[body.readUInt16BE(at + 2)];
    if (length < (event ? UPDATE_LENGTH : 4)) throw new SwitchError("the switch sent a malformed flow update");
    need(body, at + length);
    if (event && body[at + 14] !== INTERNAL_TABLE) {
      events.push({ event, table: body.readUInt8(at + 14), cookie: body.readBigUInt64BE(at + 16) });
    }
    at += length;
  }
  return events;
}

// oslo.messaging's wire format. No error from here quotes a message, because contexts hold users' tokens.
import { randomUUID } from "node:crypto";
import { unzipSync } from "node:zlib";
import { codeOf } from "../util/errors.js";
import { RemoteError } from "./errors.js";
import type { Request } from "./types.js";
import { isObject, type JsonObject } from "../util/json.js";

/** As much as RabbitMQ 3 carries by default. It applies before and after decompression. */
export const MAX_MESSAGE_BYTES = 128 * 2 ** 20;
/** As many as the server's objects have in that size. Denser text would cost gigabytes and many seconds to parse. */
export const MAX_REPLY_VALUES = 4_000_000;
/** Every agent hears each cast, though few need it. One that does can pull the object. */
export const MAX_CAST_VALUES = 1_000_000;
const MAX_ID_LENGTH = 128;
const MAX_QUEUE_NAME = 255;
const MAX_FAILURE_LENGTH = 500;

export class BadMessage extends Error {}

/** It may well be true, unlike one that is malformed. */
export class TooLarge extends BadMessage {}

/** The parts of an AMQP delivery that hold the payload. */
export interface Body {
  readonly content: Buffer;
  readonly properties: { readonly headers?: Readonly<Record<string, unknown>> };
}

export interface ReturnAddress {
  readonly callId: string;
  readonly queue: string;
  /** The server then says twice in this time that it is still at work. */
  readonly heartbeatSeconds?: number;
}

export interface Cast {
  readonly uniqueId: string | undefined;
  readonly method: string;
  readonly args: unknown;
  /** Present if the sender waits for an answer. */
  readonly from?: ReturnAddress;
}

export type Reply = { readonly callId: string } & (
  | { readonly kind: "working" }
  | { readonly kind: "result"; readonly result: unknown }
  | { readonly kind: "failure"; readonly error: RemoteError }
);

export function newId(): string {
  return randomUUID().replaceAll("-", "");
}

/** A call if it has a return address, and otherwise a cast. */
export function encodeRequest(request: Request, from?: ReturnAddress): Buffer {
  const payload = {
    method: request.method,
    version: request.version,
    namespace: request.namespace,
    args: request.args,
    _unique_id: newId(),
    // Without these the server scopes every read to a project, and answers with nothing.
    _context_is_admin: true,
    _context_roles: ["admin", "member", "reader"],
    _context_request_id: `req-${randomUUID()}`,
    ...(from && { _msg_id: from.callId, _reply_q: from.queue, _timeout: from.heartbeatSeconds ?? null }),
  };
  return wrap(payload);
}

export function encodeReply(callId: string, { result, failure }: { result?: unknown; failure?: object }): Buffer {
  const outcome = { result: result ?? null, failure: failure ? JSON.stringify(failure) : null };
  return wrap({ ...outcome, ending: true, _msg_id: callId, _unique_id: newId() });
}

function wrap(payload: object): Buffer {
  return Buffer.from(JSON.stringify({ "oslo.version": "2.0", "oslo.message": JSON.stringify(payload) }));
}

export function decodeCast(body: Body): Cast {
  const { method, args, _unique_id: id, _msg_id: callId, _reply_q: queue } = unwrap(body, MAX_CAST_VALUES);
  if (typeof method !== "string") throw new BadMessage("it names no method");
  const isCall = isId(callId) && typeof queue === "string" && Buffer.byteLength(queue) <= MAX_QUEUE_NAME;
  return { uniqueId: isId(id) ? id : undefined, method, args: args ?? {}, ...(isCall && { from: { callId, queue } }) };
}

export function decodeReply(body: Body): Reply {
  const { _msg_id: callId, failure, ending, result } = unwrap(body, MAX_REPLY_VALUES);
  if (!isId(callId)) throw new BadMessage("it names no call");
  if (failure !== null && failure !== undefined) return { callId, kind: "failure", error: decodeFailure(failure) };
  if (ending === false) return { callId, kind: "working" };
  if (ending !== true || result === undefined) throw new BadMessage("it has neither a result nor a failure");
  return { callId, kind: "result", result };
}

function decodeFailure(failure: unknown): RemoteError {
  const fields = parseObject(failure, "its failure", MAX_CAST_VALUES);
  return new RemoteError(oneLine(fields.class) || "Exception", oneLine(fields.message));
}

function oneLine(text: unknown): string {
  if (typeof text !== "string") return "";
  return text
    .slice(0, MAX_FAILURE_LENGTH)
    .replace(/[\p{Cc}\s]+/gu, " ")
    .trim();
}

function isId(value: unknown): value is string {
  return typeof value === "string" && value.length <= MAX_ID_LENGTH;
}

function unwrap(body: Body, maxValues: number): JsonObject {
  const outer = parseObject(expand(body).toString(), "its body", maxValues);
  const { "oslo.version": version, "oslo.message": payload } = outer;
  if (version === undefined || payload === undefined) return outer;
  if (typeof version !== "string" || !/^2\.\d+$/.test(version)) throw new BadMessage("its envelope is not version 2");
  return parseObject(payload, "its payload", maxValues);
}

function expand({ content, properties }: Body): Buffer {
  const tooLarge = `it is larger than ${MAX_MESSAGE_BYTES / 2 ** 20} MiB`;
  if (content.length > MAX_MESSAGE_BYTES) throw new TooLarge(tooLarge);
  const compression = properties.headers?.compression;
  if (compression === undefined || compression === null) return content;
  if (compression !== "application/x-gzip") {
    throw new BadMessage("it is compressed, but not with gzip: change kombu_compression on the server");
  }
  try {
    // What kombu calls gzip is zlib. This reads both.
    return unzipSync(content, { maxOutputLength: MAX_MESSAGE_BYTES });
  } catch (error) {
    throw codeOf(error) === "ERR_BUFFER_TOO_LARGE"
      ? new TooLarge(tooLarge)
      : new BadMessage("its compression is damaged");
  }
}

/** Each value follows a comma or a bracket. Those inside strings count too. */
function hasMoreValues(text: string, most: number): boolean {
  if (text.length <= most) return false;
  let values = 0;
  for (const sign of [",", "[", "{"]) {
    for (let at = text.indexOf(sign); at >= 0; at = text.indexOf(sign, at + 1)) {
      if (++values > most) return true;
    }
  }
  return false;
}

function parseObject(text: unknown, what: string, maxValues: number): JsonObject {
  if (typeof text === "string" && hasMoreValues(text, maxValues)) throw new TooLarge(`${what} has too many values`);
  let value: unknown;
  try {
    value = typeof text === "string" ? JSON.parse(text) : undefined;
  } catch {
    // The parser's own message would quote the text.
    throw new BadMessage(`${what} is not JSON`);
  }
  if (isObject(value)) return value;
  throw new BadMessage(`${what} is not a JSON object`);
}

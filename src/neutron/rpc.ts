// How an RPC method is declared and called.
import type { z } from "zod";
import { type CallOptions, CallTimeout, MessagingError, type Request } from "../messaging/session.js";
import { messageOf } from "../util/errors.js";
import { check, type Decoded } from "./decode/check.js";

export const PLUGIN_TOPIC = "q-plugin";
/** The start of the topics on which the server tells agents of anything but its objects. */
export const NOTIFIER = "q-agent-notifier";

export interface RpcMethod<Args, Reply> {
  readonly topic: string;
  readonly name: string;
  readonly version: string;
  readonly namespace?: string;
  /** Its work grows with its arguments, so the server may take longer for as long as it says that it is at work. */
  readonly slow?: boolean;
  readonly reply: z.ZodType<Reply>;
  /** Never set: it carries the type of the arguments. */
  readonly args?: Args;
}

/** A method that changes nothing on the server. */
export type ReadMethod<Args, Reply> = RpcMethod<Args, Reply> & { readonly readOnly: true };

export type Send = (request: Request, options: CallOptions) => Promise<unknown>;

export type Call = <Args extends Request["args"], Reply>(
  method: RpcMethod<Args, Reply>,
  args: NoInfer<Args>,
  options?: Omit<CallOptions, "heartbeats">,
) => Promise<Reply>;

export type ReadCall = <Args extends Request["args"], Reply>(
  method: ReadMethod<Args, Reply>,
  args: NoInfer<Args>,
) => Promise<Reply>;

/** The server answered, but not in the shape that the method promises. */
export class BadReply extends MessagingError {}

/** The call died with the server, so its time-out says nothing of the call. */
export class ServerRestarted extends CallTimeout {}

/** The checker runs out of stack when it gathers the faults of a long list. */
function checkReply<Reply>(schema: z.ZodType<Reply>, result: unknown): Decoded<Reply> {
  try {
    return check(schema, result);
  } catch (error) {
    return { kind: "unreadable", reason: messageOf(error) };
  }
}

export function createCall(send: Send): Call {
  return async ({ topic, name, version, namespace, slow, reply }, args, options) => {
    const result = await send({ topic, method: name, version, namespace, args }, { ...options, heartbeats: slow });
    const checked = checkReply(reply, result);
    if (checked.kind === "unreadable") throw new BadReply(`cannot read the reply to ${name}: ${checked.reason}`);
    return checked.value;
  };
}

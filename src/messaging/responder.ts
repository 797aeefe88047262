// Answering calls. The server makes none to this agent, so each is somebody's health check.
import type { Log } from "../util/log.js";
import { messageOf } from "../util/errors.js";
import { encodeReply, type ReturnAddress } from "./envelope.js";
import type { Link } from "./link.js";
import { Publisher } from "./publisher.js";

const PING = "oslo_rpc_server_ping";

/** As oslo.messaging raises it. OpenStack-Helm's probe calls a method that no agent has, and looks for this text. */
function noSuchMethod(method: string): object {
  const message = `Endpoint does not support RPC method ${method.slice(0, 200)}`;
  return { class: "NoSuchMethod", module: "oslo_messaging.rpc.dispatcher", message, tb: [], args: [message] };
}

export class Responder {
  private readonly publisher: Publisher;

  constructor(
    link: Link,
    private readonly answersPing: boolean,
    private readonly log: Log,
  ) {
    // The default exchange leads to every queue by its name.
    this.publisher = new Publisher(link, "");
  }

  answer(method: string, { callId, queue }: ReturnAddress): void {
    const outcome = method === PING && this.answersPing ? { result: "pong" } : { failure: noSuchMethod(method) };
    this.publisher.publish(queue, encodeReply(callId, outcome)).catch((error: unknown) => {
      this.log.debug(`The answer to a health check was not delivered: ${messageOf(error)}`);
    });
  }
}

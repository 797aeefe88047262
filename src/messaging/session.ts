// oslo.messaging on RabbitMQ, from the client's side. docs/messaging.md describes what it does on the broker.
import type { MessagingSettings } from "../config/settings.js";
import { messageOf } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { Caller } from "./caller.js";
import { connectToAny } from "./connect.js";
import { encodeRequest } from "./envelope.js";
import { BrokerError, LinkLost } from "./errors.js";
import { Link } from "./link.js";
import { Listener } from "./listener.js";
import { Publisher } from "./publisher.js";
import { type Binding, deleteQueue, deletionOf, ownQueue, type OwnQueue } from "./queues.js";
import type { Session, SessionOptions } from "./types.js";

export * from "./errors.js";
export type * from "./types.js";

function deleteLater(
  link: Link,
  { previous }: OwnQueue,
  bindings: readonly Binding[],
  afterMs: number,
  log: Log,
): void {
  const complain = (error: unknown): unknown =>
    link.alive && log.warn(`Cannot delete the last session's queue: ${messageOf(error)}`);
  const timer = setTimeout(() => {
    for (const queue of previous)
      link.work(`delete queue ${queue}`, (channel) => deleteQueue(channel, queue, bindings)).catch(complain);
  }, afterMs);
  void link.lost.then(() => clearTimeout(timer));
}

/** Makes one round over the brokers, and declares a reply queue but no exchange. Rejects with a BrokerError. */
export async function openSession(
  settings: MessagingSettings,
  log: Log,
  options: SessionOptions = {},
): Promise<Session> {
  const { signal } = options;
  const link = new Link(await connectToAny(settings, signal), log);
  options.onConnected?.();
  const replies = ownQueue("reply", settings, options);
  const inbox = ownQueue("inbox", settings, options);
  const publisher = new Publisher(link, settings.exchange);
  const caller = new Caller(link, publisher, replies, settings, log);
  const listener = new Listener(link, publisher, inbox, settings, log);

  // After a loss, a reused name may already belong to the next session.
  let doomed = [replies, inbox].filter((queue) => !queue.reused);
  const closed = link.lost.then(() =>
    link.close([
      ...(doomed.includes(inbox) && listener.started ? deletionOf(inbox.name, listener.bindings) : []),
      ...(doomed.includes(replies) ? deletionOf(replies.name) : []),
    ]),
  );
  const close = (): Promise<void> => {
    // A server that misses a reply queue sends nothing to that name for a minute, which would hold up the next start.
    if (link.alive) doomed = replies.reused && caller.busy ? [inbox] : [replies, inbox];
    link.lose("the session was closed");
    return closed;
  };

  const giveUp = (): void => void link.lose("connecting was given up");
  if (signal?.aborted) giveUp();
  signal?.addEventListener("abort", giveUp);
  try {
    await caller.start();
  } catch (error) {
    await close();
    throw error instanceof LinkLost ? new BrokerError("unreachable", error.message) : error;
  } finally {
    signal?.removeEventListener("abort", giveUp);
  }

  return {
    broker: link.broker,
    lost: link.lost,
    call: (request, options) => caller.call(request, options),
    cast: (request) => publisher.publish(request.topic, encodeRequest(request)),
    listen: async (...args) => {
      await listener.listen(...args);
      deleteLater(link, inbox, listener.bindings, 0, log);
      // The server may still owe it a reply.
      deleteLater(link, replies, [], settings.responseTimeoutSeconds * 1000, log);
    },
    echo: (topic, host) => listener.echo(topic, host),
    close,
  };
}

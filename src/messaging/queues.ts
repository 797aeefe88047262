// The names and flags of queues and exchanges.
import type { Channel, Options } from "amqplib";
import type { MessagingSettings } from "../config/settings.js";
import { newId } from "./envelope.js";
import type { Operation } from "./link.js";
import type { SessionOptions } from "./types.js";

const DEFAULT_TTL_SECONDS = 1800;

/** A queue that only this session reads. */
export interface OwnQueue {
  readonly name: string;
  /** The queue manager gives the sessions of this host the same names. */
  readonly reused: boolean;
  /** The queue manager's other names, which earlier sessions may have left behind. */
  readonly previous: readonly string[];
  /** If it exists, this process has declared it with the same options, and old messages in it do no harm. */
  readonly mayBeKept?: boolean;
  readonly options: Options.AssertQueue;
  readonly consumer?: Options.Consume;
}

export interface Binding {
  readonly exchange: string;
  readonly key: string;
}

export function fanoutName(topic: string): string {
  return `${topic}_fanout`;
}

export function hostKey(topic: string, host: string): string {
  return `${topic}.${host}`;
}

export function controlExchangeFlags(settings: MessagingSettings): Options.AssertExchange {
  return { durable: settings.durableQueues || settings.quorumQueues, autoDelete: settings.autoDelete };
}

export function fanoutExchangeFlags(settings: MessagingSettings): Options.AssertExchange {
  return { durable: settings.transientQuorumQueues, autoDelete: true };
}

/** All hosts share a stream, so these must be exactly oslo.messaging's. */
export function streamFlags({ transientQueueTtlSeconds: ttl }: MessagingSettings): Options.AssertQueue {
  return { durable: true, arguments: { "x-queue-type": "stream", ...(ttl > 0 && { "x-max-age": `${ttl}s` }) } };
}

export function ownQueue(
  use: "reply" | "inbox",
  settings: MessagingSettings,
  { guest, turn = 0, lastSetUpFailed }: SessionOptions,
): OwnQueue {
  // Operators' policies and alerts know transient queues by "reply_" and "_fanout_".
  const prefix = use === "reply" ? "reply_" : "holdfast_fanout_";
  if (guest)
    return { name: prefix + newId(), reused: false, previous: [], options: { durable: false, exclusive: true } };

  const { queueManager: manager, transientQuorumQueues: quorum, quorumLimits: limits } = settings;
  // Sessions take turns between two names, so that one need not wait while the last one's queue is deleted.
  const managed = manager ? [1, 2].map((n) => `${prefix}${manager.hostname}:${manager.processname}:${n}`) : [];
  // A quorum queue that was deleted while a node is down can leave its name unusable until that node is back.
  const name = (quorum && lastSetUpFailed ? undefined : managed[turn % 2]) ?? prefix + newId();
  const reused = managed.includes(name);
  // A random name is never used again, so such a queue must expire even where the operator asks for no expiry.
  const ttl = settings.transientQueueTtlSeconds || (reused ? 0 : DEFAULT_TTL_SECONDS);
  return {
    name,
    previous: managed.filter((other) => other !== name),
    reused,
    mayBeKept: reused && use === "reply" && turn >= 2,
    // A mirror that takes over may lack messages, so that must end the consumer. A quorum queue refuses the argument.
    consumer: quorum ? {} : { arguments: { "x-cancel-on-ha-failover": true } },
    options: {
      durable: quorum,
      // A dead inbox would collect the whole cloud's pushes. A reply queue stays: the server retries a missing one.
      autoDelete: use === "inbox" && !quorum,
      arguments: {
        ...(ttl > 0 && { "x-expires": ttl * 1000 }),
        ...(settings.haQueues && !quorum && { "x-ha-policy": "all" }),
        ...(quorum && { "x-queue-type": "quorum" }),
        ...(quorum && limits.deliveries > 0 && { "x-delivery-limit": limits.deliveries }),
        ...(quorum && limits.length > 0 && { "x-max-in-memory-length": limits.length }),
        ...(quorum && limits.bytes > 0 && { "x-max-in-memory-bytes": limits.bytes }),
      },
    },
  };
}

/**
 * While one of its nodes is down, deleting a quorum queue takes 5 s. RabbitMQ drops the connection of whoever publishes
 * to it meanwhile, and the server can then lose that push for every host. So the bindings go first.
 */
export function deletionOf(name: string, bindings: readonly Binding[] = []): Operation[] {
  const unbind =
    ({ exchange, key }: Binding): Operation =>
    (channel) =>
      channel.unbindQueue(name, exchange, key);
  return [...bindings.map(unbind), (channel) => channel.deleteQueue(name)];
}

export async function deleteQueue(channel: Channel, name: string, bindings?: readonly Binding[]): Promise<void> {
  for (const operation of deletionOf(name, bindings)) await operation(channel);
}

/** Leaves the queue without consumers, and empty unless it `mayBeKept`. */
export async function declareAfresh(channel: Channel, queue: OwnQueue, bindings?: readonly Binding[]): Promise<void> {
  if (queue.mayBeKept && (await channel.assertQueue(queue.name, queue.options)).consumerCount === 0) return;
  // A purge is not enough: a dead connection that the broker has not noticed yet would take every other message.
  if (queue.reused) await deleteQueue(channel, queue.name, bindings);
  await channel.assertQueue(queue.name, queue.options);
}

// Whoever declares an exchange or a stream first fixes its flags for the whole cloud, and a server with other flags
// can then publish to nobody. So we declare nothing shared until our flags have matched those of the server's own.
import type { MessagingSettings } from "../config/settings.js";
import { newId } from "./envelope.js";
import { FlagMismatch, NoServer } from "./errors.js";
import { type Link, NOT_FOUND, Refusal } from "./link.js";
import { controlExchangeFlags, fanoutExchangeFlags, fanoutName, streamFlags } from "./queues.js";

/** AMQP cannot read flags. It can only declare again, which the broker refuses if they differ. */
export async function checkExchangeFlags(link: Link, settings: MessagingSettings, serverTopic: string): Promise<void> {
  const fanout = fanoutName(serverTopic);
  const pin = `holdfast_check_${newId()}`;
  try {
    await link.work("compare exchange flags", async (channel) => {
      // A binding proves that an exchange is there, and keeps it from being auto-deleted before we declare it.
      await channel.assertQueue(pin, { durable: false, exclusive: true });
      await channel.bindQueue(pin, settings.exchange, pin);
      await channel.bindQueue(pin, fanout, pin);
      await channel.assertExchange(settings.exchange, "topic", controlExchangeFlags(settings));
      await channel.assertExchange(fanout, "fanout", fanoutExchangeFlags(settings));
    });
  } catch (error) {
    if (error instanceof Refusal && error.code === NOT_FOUND) {
      throw new NoServer(`no server listens on ${serverTopic}: ${error.message}`);
    }
    throw explainRefusal(error, settings);
  } finally {
    await link.work(`delete queue ${pin}`, (channel) => channel.deleteQueue(pin));
  }
}

/** Whether the server reads its own fanouts from a stream. Rejects if that stream's flags are not ours. */
export async function serverUsesStreams(
  link: Link,
  settings: MessagingSettings,
  serverTopic: string,
): Promise<boolean> {
  const stream = fanoutName(serverTopic);
  try {
    await link.work("compare stream flags", async (channel) => {
      await channel.checkQueue(stream);
      await channel.assertQueue(stream, streamFlags(settings));
    });
    return true;
  } catch (error) {
    if (error instanceof Refusal && error.code === NOT_FOUND) return false;
    throw explainRefusal(error, settings);
  }
}

/** Turns the broker's complaint about a flag into the option to change. Any other error is returned as it is. */
export function explainRefusal(error: unknown, settings: MessagingSettings): unknown {
  const complaint = /inequivalent arg '([^']+)' for (exchange|queue) '([^']+)'/;
  const [, flag, kind, name] = (error instanceof Refusal && complaint.exec(error.message)) || [];
  if (flag === undefined) return error;
  const mismatch = (option: string, value: boolean | number, hint = ""): FlagMismatch =>
    new FlagMismatch(
      option,
      `[oslo_messaging_rabbit] ${option} is ${value} here, but the broker's ${String(kind)} ${String(name)} ` +
        `was declared otherwise: set ${option}${hint} as on the server`,
    );

  if (kind === "queue") {
    return flag === "x-max-age" ? mismatch("rabbit_transient_queues_ttl", settings.transientQueueTtlSeconds) : error;
  }
  if (name !== settings.exchange) {
    return flag === "durable" ? mismatch("rabbit_transient_quorum_queue", settings.transientQuorumQueues) : error;
  }
  if (flag === "auto_delete") return mismatch("amqp_auto_delete", settings.autoDelete);
  if (flag !== "durable") return error;
  return settings.quorumQueues
    ? mismatch("rabbit_quorum_queue", true, " and amqp_durable_queues")
    : mismatch("amqp_durable_queues", settings.durableQueues, " and rabbit_quorum_queue");
}

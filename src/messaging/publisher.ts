// Publishing to the control exchange, which we never declare: its absence means that no server has been here.
import type { ConfirmChannel } from "amqplib";
import { codeOf } from "../util/errors.js";
import { newId } from "./envelope.js";
import { BrokerError, NoServer } from "./errors.js";
import { type Link, NOT_FOUND } from "./link.js";

interface Outlet {
  readonly channel: ConfirmChannel;
  /** Ids of messages that reached no queue. The broker returns such a message before it confirms it. */
  readonly returned: Set<unknown>;
  /** Why the broker closed the channel. */
  error?: Error;
}

export class Publisher {
  private outlet: Promise<Outlet> | undefined;

  constructor(
    private readonly link: Link,
    private readonly exchange: string,
  ) {}

  /** Resolves once a queue has the message. The broker drops it there after `expiresMs`. */
  publish(routingKey: string, content: Buffer, expiresMs?: number): Promise<void> {
    return this.link.guard(async () => {
      const outlet = await (this.outlet ??= this.open());
      const messageId = newId();
      const options = {
        messageId,
        mandatory: true,
        persistent: true,
        contentType: "application/json",
        contentEncoding: "utf-8",
        expiration: expiresMs === undefined ? undefined : Math.ceil(expiresMs),
      };
      const confirmed =
        !outlet.error &&
        (await new Promise<boolean>((resolve) => {
          outlet.channel.publish(this.exchange, routingKey, content, options, (error) => resolve(!error));
        }));
      if (outlet.returned.delete(messageId)) throw new NoServer(`no server listens on ${routingKey}`);
      if (!confirmed) throw this.failure(outlet.error, routingKey);
    });
  }

  private failure(error: Error | undefined, routingKey: string): Error {
    if (codeOf(error) === NOT_FOUND) {
      return new NoServer(`no server has declared the exchange ${this.exchange} on broker ${this.link.broker}`);
    }
    const why = error ? `: ${error.message}` : "";
    return new BrokerError("refused", `broker ${this.link.broker} did not take a message for ${routingKey}${why}`);
  }

  private async open(): Promise<Outlet> {
    const outlet: Outlet = { channel: await this.link.openConfirmChannel(), returned: new Set() };
    outlet.channel.on("return", (message) => outlet.returned.add(message.properties.messageId));
    // A missing exchange costs the channel. Nothing is read from it, so that is no gap.
    outlet.channel.on("error", (error) => {
      outlet.error = error;
      this.outlet = undefined;
    });
    return outlet;
  }
}

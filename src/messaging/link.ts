// The life of one connection. It is alive until the first sign of a gap, and from then on nothing waits for it.
import type { Channel, ConfirmChannel, ConsumeMessage, Options } from "amqplib";
import type { Log } from "../util/log.js";
import { codeOf, messageOf } from "../util/errors.js";
import type { Connection } from "./connect.js";
import { BrokerError, LinkLost, MessagingError } from "./errors.js";
import { nextTurn } from "../util/turns.js";

/** For one piece of set-up. A healthy cluster takes seconds to start a dozen replicated queues. */
const WORK_TIMEOUT_MS = 30_000;
/** For each of the broker's answers during a stop. */
const CLOSE_TIMEOUT_MS = 2000;

export const NOT_FOUND = 404;

export type Operation = (channel: Channel) => Promise<unknown>;

/** The broker refused an operation and closed its channel. The connection goes on. */
export class Refusal extends BrokerError {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super("refused", message);
  }
}

export class Link {
  readonly broker: string;
  readonly lost: Promise<LinkLost>;
  private reason: LinkLost | undefined;
  private readonly watchers = new Set<(reason: LinkLost) => void>();

  constructor(
    private readonly connection: Connection,
    log: Log,
  ) {
    const { broker, model } = connection;
    this.broker = broker;
    this.lost = new Promise((resolve) => this.watchers.add(resolve));
    model.on("close", (error) => this.lose(error ? error.message : "the connection was closed"));
    model.on("blocked", (why) => log.warn(`Broker ${broker} takes no messages for now: ${why}`));
    model.on("unblocked", () => log.info(`Broker ${broker} takes messages again`));
  }

  get alive(): boolean {
    return this.reason === undefined;
  }

  lose(why: string): LinkLost {
    this.reason ??= new LinkLost(`the link to broker ${this.broker} ended: ${why}`);
    for (const watcher of this.watchers) watcher(this.reason);
    this.watchers.clear();
    return this.reason;
  }

  /** Settles as the job does, or rejects once the link is lost. Racing `lost` instead would leak with every call. */
  async guard<T>(job: () => Promise<T>): Promise<T> {
    if (this.reason) throw this.reason;
    return new Promise((resolve, reject) => {
      this.watchers.add(reject);
      void job()
        .then(resolve, reject)
        .finally(() => this.watchers.delete(reject));
    });
  }

  /** Runs AMQP operations on a channel of their own, so that a Refusal harms nothing else. */
  work<T>(what: string, job: (channel: Channel) => Promise<T>): Promise<T> {
    return this.attempt(what, async () => {
      const channel = await this.open((model) => model.createChannel());
      const result = await job(channel);
      await channel.close();
      return result;
    });
  }

  openConfirmChannel(): Promise<ConfirmChannel> {
    return this.attempt("open a channel", () => this.open((model) => model.createConfirmChannel()));
  }

  /** Delivers a queue's messages in order for as long as the link lives. Any end of that is the end of the link. */
  consume(
    queue: string,
    prefetch: number,
    onDelivery: (delivery: ConsumeMessage) => void,
    options?: Options.Consume,
  ): Promise<void> {
    return this.attempt(`read queue ${queue}`, async () => {
      const channel = await this.open((model) => model.createChannel());
      channel.on("error", (error) => this.lose(error.message));
      const acknowledge = this.acknowledger(channel);
      const deliver = (delivery: ConsumeMessage | null): void => {
        if (delivery === null) this.lose(`queue ${queue} was deleted, or its node failed`);
        else if (this.alive) {
          acknowledge(delivery);
          this.handOver(onDelivery, delivery);
        }
      };
      await channel.prefetch(prefetch);
      await channel.consume(queue, deliver, options);
    });
  }

  /** Works through `cleanUp` for as long as the broker answers, and closes the socket whether it does or not. */
  async close(cleanUp: readonly Operation[]): Promise<void> {
    const { model } = this.connection;
    let silence: NodeJS.Timeout | undefined;
    const tidy = async (): Promise<void> => {
      const channel = await this.open(() => model.createChannel());
      for (const operation of cleanUp) {
        silence?.refresh();
        // After a refusal the channel is closed, and the rest fail at once.
        await operation(channel).catch(() => undefined);
      }
      await model.close();
    };
    await new Promise((resolve) => {
      silence = setTimeout(resolve, CLOSE_TIMEOUT_MS);
      tidy().then(resolve, resolve);
    });
    clearTimeout(silence);
    this.connection.destroy();
  }

  /** A message that was not handled is a gap. amqplib would close the channel, and give no reason. */
  private handOver(onDelivery: (delivery: ConsumeMessage) => void, delivery: ConsumeMessage): void {
    try {
      onDelivery(delivery);
    } catch (error) {
      this.lose(`a message could not be handled: ${messageOf(error)}`);
    }
  }

  /** One acknowledgement covers all that arrived in a turn of the event loop. */
  private acknowledger(channel: Channel): (delivery: ConsumeMessage) => void {
    let latest: ConsumeMessage | undefined;
    const flush = (): void => {
      if (latest && this.alive) channel.ack(latest, true);
      latest = undefined;
    };
    return (delivery) => {
      if (!latest) setImmediate(flush);
      latest = delivery;
    };
  }

  private async open<C extends Channel>(create: (model: Connection["model"]) => Promise<C>): Promise<C> {
    // amqplib reuses a refused channel's number at once, and could send the new "open" ahead of the old "close-ok".
    await nextTurn();
    const channel = await create(this.connection.model);
    // The operation that caused an error is rejected with it.
    channel.on("error", () => undefined);
    return channel;
  }

  private async attempt<T>(what: string, job: () => Promise<T>): Promise<T> {
    const timer = setTimeout(() => this.lose(`it took over ${WORK_TIMEOUT_MS / 1000} s to ${what}`), WORK_TIMEOUT_MS);
    try {
      return await this.guard(job);
    } catch (error) {
      if (error instanceof MessagingError) throw error;
      const code = codeOf(error);
      if (typeof code !== "number") throw this.lose(`could not ${what}: ${messageOf(error)}`);
      const detail = /with message "(.*)"$/s.exec(messageOf(error))?.[1] ?? messageOf(error);
      throw new Refusal(code, `broker ${this.broker} refused to ${what}: ${detail}`);
    } finally {
      clearTimeout(timer);
    }
  }
}

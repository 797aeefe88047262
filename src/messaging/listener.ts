// Receiving casts. One new queue, the inbox, is bound to every fanout exchange and to this host's routing keys.
// So no backlog can pass for news, and a table sent to this host keeps its place among the fanouts that amend it.
import type { Channel, ConsumeMessage } from "amqplib";
import type { MessagingSettings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { messageOf } from "../util/errors.js";
import { BadMessage, type Cast, decodeCast, encodeRequest, newId, TooLarge } from "./envelope.js";
import { NoServer } from "./errors.js";
import { checkExchangeFlags, explainRefusal, serverUsesStreams } from "./flags.js";
import { type Link, type Operation, Refusal } from "./link.js";
import type { Publisher } from "./publisher.js";
import { declareAfresh, deleteQueue, fanoutExchangeFlags, fanoutName, hostKey } from "./queues.js";
import { type Binding, type OwnQueue, streamFlags } from "./queues.js";
import { Responder } from "./responder.js";
import type { Message, Session, Subscription } from "./types.js";

const DEFAULT_PREFETCH = 256;
const REMEMBERED_IDS = 1024;
/** AMQP does not tell a consumer that a binding is gone. */
export const REBIND_INTERVAL_MS = 300_000;
/** Followed by the nonce. No endpoint has such a method, so any other reader would just drop it. */
const MARKER = "holdfast_marker_";

interface Route extends Binding, Pick<Message, "topic" | "via">, Pick<Subscription, "forMs"> {
  readonly queue: string;
}

/** Remembers at least the last `size` ids, and at most twice as many. */
export class RecentIds {
  private newer = new Set<string>();
  private older = new Set<string>();

  constructor(private readonly size: number) {}

  /** Notes the id, and says whether it was known already. */
  repeats(id: string): boolean {
    if (this.newer.has(id) || this.older.has(id)) return true;
    if (this.newer.size === this.size) [this.older, this.newer] = [this.newer, new Set()];
    this.newer.add(id);
    return false;
  }
}

export class Listener {
  private routes: readonly Route[] | undefined;
  private onTooLarge: (() => void) | undefined;
  private readonly recent = new RecentIds(REMEMBERED_IDS);
  private readonly markers = new Map<string, () => void>();
  private readonly responder: Responder;

  constructor(
    private readonly link: Link,
    private readonly publisher: Publisher,
    private readonly inbox: OwnQueue,
    private readonly settings: MessagingSettings,
    private readonly log: Log,
  ) {
    this.responder = new Responder(link, settings.answersPing, log);
  }

  /** Whether the inbox may exist. */
  get started(): boolean {
    return this.routes !== undefined;
  }

  /** The bindings to remove before this session's inbox, or an earlier one, is deleted. */
  get bindings(): readonly Binding[] {
    return this.settings.transientQuorumQueues
      ? (this.routes?.filter(({ queue }) => queue === this.inbox.name) ?? [])
      : [];
  }

  async listen(...[subscriptions, onMessage, serverTopic, onTooLarge]: Parameters<Session["listen"]>): Promise<void> {
    await checkExchangeFlags(this.link, this.settings, serverTopic);
    const streams = await this.usesStreams(serverTopic);
    if (this.routes) throw new Error("a session listens only once");
    const routes = subscriptions.flatMap((subscription) => this.routesOf(subscription, streams));
    this.routes = routes;
    this.onTooLarge = onTooLarge;
    try {
      await this.link.work("declare our queues", (channel) => this.declare(channel, routes));
      const queues = new Set([this.inbox.name, ...routes.map((route) => route.queue)]);
      await Promise.all([
        ...[...queues].map((queue) => this.read(queue, routes, onMessage)),
        ...routes.filter((route) => route.via === "host").map((route) => this.dropPythonQueue(route.key)),
      ]);
    } catch (error) {
      this.link.lose(messageOf(error));
      throw explainRefusal(error, this.settings);
    }
    this.keepBound(routes.filter((route) => route.forMs === undefined));
    this.unbindWhenDue(routes);
  }

  async echo(topic: string, host: string): Promise<void> {
    const key = hostKey(topic, host);
    if (!this.routes?.some((route) => route.key === key)) throw new Error(`this session does not listen on ${key}`);
    const method = MARKER + newId();
    const timeoutMs = this.settings.responseTimeoutSeconds * 1000;
    // The marker takes the server's own path. If it gets lost there, so may the server's messages.
    const timer = setTimeout(() => this.link.lose(`a test message sent to ${key} did not come back`), timeoutMs);
    try {
      await this.link.guard(() =>
        Promise.all([
          new Promise<void>((resolve) => this.markers.set(method, resolve)),
          this.publisher.publish(key, encodeRequest({ topic, method, version: "1.0", args: {} }), timeoutMs),
        ]),
      );
    } catch (error) {
      throw error instanceof NoServer ? this.link.lose(`the binding of ${key} is gone`) : error;
    } finally {
      clearTimeout(timer);
      this.markers.delete(method);
    }
  }

  /** A guest's inbox is exclusive. */
  private get guest(): boolean {
    return this.inbox.options.exclusive === true;
  }

  private async usesStreams(serverTopic: string): Promise<boolean> {
    if (!this.settings.streamFanout || this.guest) return false;
    if (await serverUsesStreams(this.link, this.settings, serverTopic)) return true;
    this.log.warn("rabbit_stream_fanout is on here but not on the server: fanouts come through a queue instead");
    return false;
  }

  private routesOf({ topic, host, hostOnly, forMs }: Subscription, streams: boolean): Route[] {
    const exchange = fanoutName(topic);
    // A stream is shared and stays for good, so a passing interest must not make one.
    const queue = streams && forMs === undefined ? exchange : this.inbox.name;
    const fanout: Route = { topic, via: "fanout", exchange, key: topic, queue, forMs };
    if (host === undefined) return [fanout];
    const key = hostKey(topic, host);
    const direct: Route = { topic, via: "host", exchange: this.settings.exchange, key, queue: this.inbox.name, forMs };
    return hostOnly ? [direct] : [fanout, direct];
  }

  private async declare(channel: Channel, routes: readonly Route[]): Promise<void> {
    await declareAfresh(channel, this.inbox, this.bindings);
    for (const { via, exchange, key, queue } of routes) {
      if (queue !== this.inbox.name) await channel.assertQueue(queue, streamFlags(this.settings));
      if (via === "fanout") {
        await channel.assertExchange(exchange, "fanout", fanoutExchangeFlags(this.settings));
        // The server remembers having declared an exchange. If our leaving auto-deleted it, the server's next push
        // would fail, and with it that object's pushes in other versions to other hosts. A binding to itself keeps it.
        await channel.bindExchange(exchange, exchange, "");
      }
      await channel.bindQueue(queue, exchange, key);
    }
  }

  /** The Python agent's queue for this host would collect copies, and replay them if that agent came back. */
  private async dropPythonQueue(name: string): Promise<void> {
    if (this.guest) return;
    try {
      const binding = { exchange: this.settings.exchange, key: name };
      await this.link.work(`delete queue ${name}`, (channel) => deleteQueue(channel, name, [binding]));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.log.warn(`Cannot delete the Python agent's queue: ${error.message}`);
    }
  }

  private keepBound(routes: readonly Route[]): void {
    const rebind = async (channel: Channel): Promise<void> => {
      for (const { queue, exchange, key } of routes) await channel.bindQueue(queue, exchange, key);
    };
    const timer = setInterval(() => this.inBackground("renew a binding", rebind), REBIND_INTERVAL_MS);
    void this.link.lost.then(() => clearInterval(timer));
  }

  private unbindWhenDue(routes: readonly Route[]): void {
    for (const { queue, exchange, key, forMs } of routes) {
      if (forMs === undefined) continue;
      const unbind: Operation = (channel) => channel.unbindQueue(queue, exchange, key);
      const timer = setTimeout(() => this.inBackground("end a subscription", unbind), forMs);
      void this.link.lost.then(() => clearTimeout(timer));
    }
  }

  private inBackground(what: string, job: Operation): void {
    this.link.work(what, job).catch((error: unknown) => this.link.lose(messageOf(error)));
  }

  private read(queue: string, routes: readonly Route[], onMessage: (message: Message) => void): Promise<void> {
    const stream = queue === this.inbox.name ? undefined : routes.find((route) => route.queue === queue);
    const receive = (delivery: ConsumeMessage): void => {
      const { exchange, routingKey } = delivery.fields;
      const route =
        stream ?? routes.find((r) => r.exchange === exchange && (r.via === "fanout" || r.key === routingKey));
      const cast = this.accept(delivery, route?.topic);
      if (cast?.from && route?.via === "host") this.responder.answer(cast.method, cast.from);
      else if (route && cast) onMessage({ topic: route.topic, via: route.via, method: cast.method, args: cast.args });
    };
    // A stream holds the past as well.
    const options = stream ? { arguments: { "x-stream-offset": "next" } } : this.inbox.consumer;
    return this.link.consume(queue, this.settings.prefetch || DEFAULT_PREFETCH, receive, options);
  }

  /** The cast in a delivery, unless it is a marker or has to be dropped. */
  private accept(delivery: ConsumeMessage, topic: string | undefined): Cast | undefined {
    try {
      if (topic === undefined) throw new BadMessage("it came by a route that we did not bind");
      const cast = decodeCast(delivery);
      if (cast.uniqueId !== undefined && this.recent.repeats(cast.uniqueId)) throw new BadMessage("it is a duplicate");
      if (!cast.method.startsWith(MARKER)) return cast;
      this.markers.get(cast.method)?.();
    } catch (error) {
      if (!(error instanceof BadMessage)) throw error;
      const where = topic ?? this.inbox.name;
      this.log.warn(`Dropped a message of ${delivery.content.length} bytes on ${where}: ${error.message}`);
      if (error instanceof TooLarge) this.onTooLarge?.();
    }
    return undefined;
  }
}

// Calls, and the queue that their replies come back on.
import type { MessagingSettings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { BadMessage, type Body, decodeReply, encodeRequest, newId, type Reply } from "./envelope.js";
import { CallTimeout } from "./errors.js";
import type { Link } from "./link.js";
import type { Publisher } from "./publisher.js";
import { declareAfresh, type OwnQueue } from "./queues.js";
import type { CallOptions, Request } from "./types.js";

const PREFETCH = 64;

export class Caller {
  private readonly waiting = new Map<string, (reply: Reply) => void>();

  constructor(
    private readonly link: Link,
    private readonly publisher: Publisher,
    private readonly queue: OwnQueue,
    private readonly settings: MessagingSettings,
    private readonly log: Log,
  ) {}

  /** Whether the server still owes us a reply. */
  get busy(): boolean {
    return this.waiting.size > 0;
  }

  async start(): Promise<void> {
    await this.link.work(`declare queue ${this.queue.name}`, (channel) => declareAfresh(channel, this.queue));
    await this.link.consume(this.queue.name, PREFETCH, (body) => this.receive(body), this.queue.consumer);
  }

  async call(request: Request, options: CallOptions = {}): Promise<unknown> {
    const { timeoutMs = this.settings.responseTimeoutSeconds * 1000, heartbeats = false, onOverdue } = options;
    const callId = newId();
    // The server sends no heartbeats for less than 2 s.
    const heartbeatSeconds = heartbeats ? Math.max(2, Math.floor(timeoutMs / 1000)) : undefined;
    const content = encodeRequest(request, { callId, queue: this.queue.name, heartbeatSeconds });
    const sentAt = performance.now();
    const leftMs = (): number => sentAt + this.settings.maxResponseTimeoutSeconds * 1000 - performance.now();
    let overdue = false;
    let timer: NodeJS.Timeout | undefined;

    const exchange = (resolve: (result: unknown) => void, reject: (error: unknown) => void): void => {
      const expire = (): void => {
        if (onOverdue && !overdue && leftMs() > 0) {
          overdue = true;
          timer = setTimeout(expire, leftMs());
          onOverdue();
        } else {
          const seconds = overdue ? this.settings.maxResponseTimeoutSeconds : timeoutMs / 1000;
          reject(new CallTimeout(`no reply to ${request.method} on ${request.topic} in ${seconds} s`));
        }
      };
      timer = setTimeout(expire, timeoutMs);
      this.waiting.set(callId, (reply) => {
        if (reply.kind === "result") resolve(reply.result);
        else if (reply.kind === "failure") reject(reply.error);
        else if (!overdue && leftMs() > timeoutMs) timer?.refresh();
      });
      // The expiry keeps a server that comes back from working through calls that nobody waits for.
      this.publisher.publish(request.topic, content, timeoutMs).catch(reject);
    };
    try {
      return await this.link.guard(() => new Promise(exchange));
    } finally {
      clearTimeout(timer);
      this.waiting.delete(callId);
    }
  }

  private receive(body: Body): void {
    try {
      const reply = decodeReply(body);
      const waiter = this.waiting.get(reply.callId);
      if (waiter) waiter(reply);
      else if (reply.kind !== "working") this.log.debug("Dropped a reply that came late or twice");
    } catch (error) {
      if (!(error instanceof BadMessage)) throw error;
      this.log.warn(`Dropped a reply of ${body.content.length} bytes: ${error.message}`);
    }
  }
}

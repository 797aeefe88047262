// Sessions in memory, for ServerLink's last argument.
import {
  BrokerError,
  CallTimeout,
  LinkLost,
  type Message,
  type openSession,
  type Request,
  type Session,
} from "../../../src/messaging/session.js";
import type { FakeServer } from "./fake-server.js";

export class FakeBroker {
  up = true;
  /** How long the server takes over each call. */
  latencyMs = 0;
  /** For how long a call keeps the server's one worker from all else. */
  costOf: (request: Request) => number = () => 0;
  /** The calls that the server runs, but whose replies never arrive. */
  loses: (request: Request) => boolean = () => false;
  /** Every call, as it is sent. */
  readonly sent: Request[] = [];
  /** The topics of the latest `listen`. */
  topics: string[] = [];
  /** The calls that wait for a server that is down. */
  readonly queue = new Set<() => void>();
  private serverUp = true;
  private busyUntil = 0;
  /** The server's clock, which no step of the host's moves. */
  private readonly origin = Date.now() - performance.now();
  private startedAt = -Infinity;
  private readonly working = new Set<NodeJS.Timeout>();
  private readonly cuts = new Set<() => void>();

  constructor(private readonly server: FakeServer) {}

  /** The calls that it was working on are never answered. */
  killServer(): void {
    this.serverUp = false;
    this.busyUntil = 0;
    for (const timer of this.working) clearTimeout(timer);
    this.working.clear();
  }

  startServer(): void {
    if (!this.serverUp) this.startedAt = this.origin + performance.now();
    this.serverUp = true;
    for (const run of this.queue) run();
    this.queue.clear();
  }

  /** Ends every session. */
  cut(): void {
    for (const cut of this.cuts) cut();
  }

  readonly open: typeof openSession = async (settings) => {
    if (!this.up) throw new BrokerError("unreachable", "connection refused");
    const pending = new Set<(error: Error) => void>();
    let listener: (message: Message) => void = () => {};
    let cut!: () => void;
    const lost = new Promise<Error>((resolve) => {
      cut = () => {
        const error = new LinkLost("the connection was closed");
        this.cuts.delete(cut);
        this.server.off("message", listener);
        for (const fail of pending) fail(error);
        resolve(error);
      };
    });
    this.cuts.add(cut);
    const alive = async () => {
      if (!this.cuts.has(cut)) throw new LinkLost("the connection was closed");
    };

    const call: Session["call"] = async (request, options = {}) => {
      const { timeoutMs = settings.responseTimeoutSeconds * 1000, onOverdue } = options;
      await alive();
      this.sent.push(request);
      return new Promise((resolve, reject) => {
        const end = (then: (value: never) => void) => (value: unknown) => {
          clearTimeout(timer);
          pending.delete(fail);
          this.queue.delete(run);
          then(value as never);
        };
        const fail = end(reject);
        const run = () => this.work(request, end(resolve), fail);
        const expire = () => fail(new CallTimeout(`no reply to ${request.method}`));
        const overdue = () => {
          this.queue.delete(run);
          timer = setTimeout(expire, settings.maxResponseTimeoutSeconds * 1000 - timeoutMs);
          onOverdue!();
        };
        let timer = setTimeout(onOverdue ? overdue : expire, timeoutMs);
        pending.add(fail);
        if (this.serverUp) run();
        else this.queue.add(run);
      });
    };

    return {
      broker: "broker:5672",
      lost,
      call,
      cast: alive,
      echo: alive,
      close: async () => cut(),
      listen: async (subscriptions, onMessage) => {
        await alive();
        const topics = (this.topics = subscriptions.map(({ topic }) => topic));
        listener = (message) => topics.includes(message.topic) && onMessage(message);
        this.server.on("message", listener);
      },
    };
  };

  private work(request: Request, resolve: (reply: unknown) => void, reject: (error: unknown) => void): void {
    const now = performance.now();
    this.busyUntil = Math.max(this.busyUntil, now) + this.costOf(request);
    const timer = setTimeout(
      () => {
        this.working.delete(timer);
        try {
          const stale =
            request.method === "report_state" &&
            Date.parse(`${request.args.time as string}Z`) < Math.floor(this.startedAt);
          const reply = stale ? null : this.server.handle(request);
          if (!this.loses(request)) resolve(reply);
        } catch (error) {
          reject(error);
        }
      },
      this.busyUntil - now + this.latencyMs,
    );
    this.working.add(timer);
  }
}

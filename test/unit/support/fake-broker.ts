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
  /** The topics of the latest `listen`. */
  topics: string[] = [];
  /** The calls that wait for a server that is down. */
  readonly queue = new Set<() => void>();
  private serverUp = true;
  private readonly working = new Set<NodeJS.Timeout>();
  private readonly cuts = new Set<() => void>();

  constructor(private readonly server: FakeServer) {}

  /** The calls that it was working on are never answered. */
  killServer(): void {
    this.serverUp = false;
    for (const timer of this.working) clearTimeout(timer);
    this.working.clear();
  }

  startServer(): void {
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

    const call: Session["call"] = async (request, { timeoutMs = settings.responseTimeoutSeconds * 1000 } = {}) => {
      await alive();
      return new Promise((resolve, reject) => {
        const end = (then: (value: never) => void) => (value: unknown) => {
          clearTimeout(timer);
          pending.delete(fail);
          this.queue.delete(run);
          then(value as never);
        };
        const fail = end(reject);
        const run = () => this.work(request, end(resolve), fail);
        const timer = setTimeout(() => fail(new CallTimeout(`no reply to ${request.method}`)), timeoutMs);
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
    const timer = setTimeout(() => {
      this.working.delete(timer);
      try {
        resolve(this.server.handle(request));
      } catch (error) {
        reject(error);
      }
    }, this.latencyMs);
    this.working.add(timer);
  }
}

import type { MessagingSettings } from "../config/settings.js";
import { CallTimeout, type CallOptions, RemoteError, type Request, type Session } from "../messaging/session.js";
import { pause } from "../util/backoff.js";
import { REPORTS_TOPIC } from "./report.js";
import { ServerRestarted } from "./rpc.js";
import { publishTiming, secondsSince } from "../util/timings.js";

/** How long a server that has restarted gets for the calls that waited in its queue. */
const GRACE_MS = 1500;
const REMEMBERED_TIMEOUTS = 100;

interface Call {
  readonly topic: string;
  readonly sentAt: number;
  readonly reject: (error: Error) => void;
}

/** The calls in flight on one session. They show when the server has gone quiet. */
export class Calls {
  /** Counts up with each reply, be it an error. */
  replies = 0;
  private readonly pending = new Set<Call>();
  /** A longer time-out for each request that has timed out. A slow one would otherwise be repeated for ever. */
  private readonly timeouts = new Map<string, number>();

  constructor(
    private readonly session: Session,
    private readonly settings: MessagingSettings,
  ) {}

  get waiting(): boolean {
    return this.pending.size > 0;
  }

  /** How long each call that is real work has been waiting, the longest first. */
  get waits(): number[] {
    return [...this.pending].flatMap(({ topic, sentAt }) =>
      topic === REPORTS_TOPIC ? [] : performance.now() - sentAt,
    );
  }

  /** Returns a test of whether any call that is waiting now still is. */
  stillWaiting(): () => boolean {
    const old = [...this.pending];
    return () => old.some((call) => this.pending.has(call));
  }

  readonly send = (request: Request, options: CallOptions): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const key = options.heartbeats && !options.onOverdue ? JSON.stringify(request) : undefined;
      const timeoutMs = options.timeoutMs ?? this.timeouts.get(key ?? "");
      const call = { topic: request.topic, sentAt: performance.now(), reject };
      this.pending.add(call);
      const time = (outcome: "answered" | "failed"): void =>
        publishTiming({ of: "call", seconds: secondsSince(call.sentAt), method: request.method, outcome });
      this.session.call(request, { ...options, timeoutMs }).then(
        (result) => {
          time("answered");
          this.pending.delete(call);
          this.timeouts.delete(key ?? "");
          this.replies++;
          resolve(result);
        },
        (error: unknown) => {
          time("failed");
          if (this.pending.delete(call) && key && error instanceof CallTimeout) this.lengthen(key, timeoutMs);
          if (error instanceof RemoteError) this.replies++;
          reject(error instanceof Error ? error : new Error(String(error)));
        },
      );
    });

  /**
   * A server takes a request off its queue before running it, so those that it died with are never answered.
   * `restartedWithin` is given the age of the oldest.
   */
  async writeOff(signal: AbortSignal, restartedWithin: (ms: number) => Promise<boolean>): Promise<void> {
    this.timeouts.clear();
    const old = [...this.pending];
    if (old.length > 0) await pause(GRACE_MS, signal);
    const oldest = old.find((call) => this.pending.has(call) && call.topic !== REPORTS_TOPIC);
    if (oldest && !(await restartedWithin(performance.now() - oldest.sentAt))) return;
    for (const call of old) {
      if (this.pending.delete(call)) call.reject(new ServerRestarted("neutron-server went away before it answered"));
    }
  }

  private lengthen(key: string, timeoutMs = this.settings.responseTimeoutSeconds * 1000): void {
    if (this.timeouts.size >= REMEMBERED_TIMEOUTS) this.timeouts.clear();
    this.timeouts.set(key, Math.min(2 * timeoutMs, this.settings.maxResponseTimeoutSeconds * 1000));
  }
}

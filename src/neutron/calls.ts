import { CallTimeout, type CallOptions, RemoteError, type Request, type Session } from "../messaging/session.js";
import { pause } from "../util/backoff.js";

/** How long a server that was only stalled gets to finish its backlog. */
const GRACE_MS = 1500;

/** The calls in flight on one session. They show when the server has gone quiet. */
export class Calls {
  /** Counts up with each reply, be it an error. */
  replies = 0;
  private readonly pending = new Set<(error: Error) => void>();

  constructor(private readonly session: Session) {}

  get waiting(): boolean {
    return this.pending.size > 0;
  }

  /** Returns a test of whether any call that is waiting now still is. */
  stillWaiting(): () => boolean {
    const old = [...this.pending];
    return () => old.some((call) => this.pending.has(call));
  }

  readonly send = (request: Request, options: CallOptions): Promise<unknown> =>
    new Promise((resolve, reject) => {
      this.pending.add(reject);
      this.session.call(request, options).then(
        (result) => {
          this.pending.delete(reject);
          this.replies++;
          resolve(result);
        },
        (error: unknown) => {
          this.pending.delete(reject);
          if (error instanceof RemoteError) this.replies++;
          reject(error instanceof Error ? error : new Error(String(error)));
        },
      );
    });

  /** A server takes a request off its queue before running it, so those that it died with are never answered. */
  async writeOff(signal: AbortSignal): Promise<void> {
    const old = [...this.pending];
    if (old.length > 0) await pause(GRACE_MS, signal);
    for (const reject of old) {
      if (this.pending.delete(reject)) reject(new CallTimeout("neutron-server went away before it answered"));
    }
  }
}

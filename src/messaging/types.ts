export interface Request {
  readonly topic: string;
  readonly method: string;
  readonly version: string;
  readonly namespace?: string;
  readonly args: Readonly<Record<string, unknown>>;
}

export interface CallOptions {
  /** Default: `rpc_response_timeout`. */
  readonly timeoutMs?: number;
  /**
   * Asks the server to say that it is still at work, which restarts `timeoutMs`, up to `rpc_response_max_timeout`.
   * Not for a method that the server may lack: it would go on saying so for ever.
   */
  readonly heartbeats?: boolean;
  /**
   * Called in place of the time-out, and the call then waits on until `rpc_response_max_timeout`. A worker that is busy
   * with one long call cannot even say that it is at work.
   */
  readonly onOverdue?: () => void;
}

export interface Subscription {
  readonly topic: string;
  /** Also receive what is sent to this host alone. */
  readonly host?: string;
  /** And nothing else. */
  readonly hostOnly?: boolean;
  /** Ends the subscription after this long, which is no gap. */
  readonly forMs?: number;
}

export interface Message {
  readonly topic: string;
  readonly via: "fanout" | "host";
  readonly method: string;
  readonly args: unknown;
}

export interface SessionOptions {
  /** Gives up connecting. It has no effect on a session that is open. */
  readonly signal?: AbortSignal;
  /** For a command that runs beside an agent: takes none of the agent's queue names. */
  readonly guest?: boolean;
  /** How many of the agent's sessions have listened before this one. */
  readonly turn?: number;
  /** The last session that reached a broker ended before it listened. */
  readonly lastSetUpFailed?: boolean;
  /** A broker has let us in, and no queue is declared yet. */
  readonly onConnected?: () => void;
}

/** One connection to one broker. It never reconnects, so whoever holds it has missed nothing. */
export interface Session {
  /** `host:port`. */
  readonly broker: string;
  /** Resolves at the first gap in which a message could be missed, and on `close`. Pending promises then reject. */
  readonly lost: Promise<Error>;
  /** Rejects with RemoteError, CallTimeout, NoServer, BrokerError or LinkLost. */
  call(request: Request, options?: CallOptions): Promise<unknown>;
  /** Resolves once the broker has the message. Rejects with NoServer, BrokerError or LinkLost. */
  cast(request: Request): Promise<void>;
  /**
   * Call it once, after the server has answered. `serverTopic` is one that the server listens on: our flags must
   * equal those of its exchanges. What was published before the call is dropped, and what is published after it has
   * resolved is delivered, unless it is too large. Rejects with FlagMismatch, NoServer, BrokerError or LinkLost.
   */
  listen(
    subscriptions: readonly Subscription[],
    onMessage: (message: Message) => void,
    serverTopic: string,
    onTooLarge?: () => void,
  ): Promise<void>;
  /** Resolves once all that was sent to this host alone before the call has been handed to `onMessage`. */
  echo(topic: string, host: string): Promise<void>;
  /** Removes our own queues. Bounded in time, never rejects, and safe to repeat. */
  close(): Promise<void>;
}

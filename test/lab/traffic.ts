/** Real packets between machines: single questions, counted streams and long connections. */
import { RemoteSocket } from "./sockets.js";
import { onTidy } from "./tidy.js";
import { type Patience, waitFor } from "./wait.js";

/** Every machine echoes on both. `OPEN_RULES` admit the first alone. */
export const OPEN_PORT = 7000;
export const CLOSED_PORT = 7001;
export const OPEN_RULES = ["udp", "tcp"].map((protocol) => ({
  protocol,
  port_range_min: OPEN_PORT,
  port_range_max: OPEN_PORT,
}));

/** A namespace. */
export interface Source {
  name: string;
}
/** A machine, or any address, such as `guest.ip6`. */
export type Target = { ip: string } | string;

export interface Aim {
  port?: number;
  sourceAddress?: string;
  sourcePort?: number;
}

/** By the text of a datagram: whom to tell when it reaches an echo server, even if the echo never gets back. */
const arrivals = new Map<string, () => void>();
let datagrams = 0;

function aim(source: Source, target: Target, { port = OPEN_PORT, sourceAddress, sourcePort }: Aim) {
  return {
    namespace: source.name,
    address: typeof target === "string" ? target : target.ip,
    port,
    sourceAddress,
    sourcePort,
  };
}

/** Echoes UDP and TCP, over IPv4 and IPv6. A datagram's echo waits for `seconds`. Returns a function that stops it. */
export async function serveEcho(
  where: Source,
  ports = [OPEN_PORT, CLOSED_PORT],
  seconds = 0,
): Promise<() => Promise<unknown>> {
  const onData = (data: Buffer): void => arrivals.get(data.toString())?.();
  const servers = ports.map(
    (port) => new RemoteSocket({ namespace: where.name, kind: "echo", port, seconds }, { onData }),
  );
  const stop = () => Promise.all(servers.map((server) => server.close()));
  onTidy(stop);
  await Promise.all(servers.map((server) => server.opened));
  return stop;
}

/** Whether one datagram, on a new connection and never repeated, is echoed in time. */
export async function answers(
  source: Source,
  target: Target,
  options: Aim & { seconds?: number } = {},
): Promise<boolean> {
  const conversation = await Conversation.open("udp", source, target, options);
  try {
    return await conversation.alive(options.seconds ?? 1);
  } finally {
    await conversation.close();
  }
}

export async function waitAnswers(source: Source, target: Target, options: Aim & Patience = {}): Promise<void> {
  const what = `an answer to ${source.name} from ${aim(source, target, options).address}`;
  await waitFor(what, () => answers(source, target, { ...options, seconds: 0.25 }), { everyMs: 0, ...options });
}

/** Waits until a question goes unanswered for a second. */
export async function waitBlocked(source: Source, target: Target, options: Aim & Patience = {}): Promise<void> {
  const what = `${source.name} to be cut off from ${aim(source, target, options).address}`;
  await waitFor(what, async () => !(await answers(source, target, { ...options, seconds: 1 })), options);
}

/** One long-lived TCP connection or UDP conversation with an echo server. */
export class Conversation {
  private readonly socket: RemoteSocket;
  private connected = false;
  private failed = false;
  private heard = "";
  private questions = 0;
  private wake?: () => void;

  private constructor(
    private readonly kind: "udp" | "tcp",
    spec: ReturnType<typeof aim>,
  ) {
    const note = (change: () => unknown): void => {
      change();
      this.wake?.();
    };
    this.socket = new RemoteSocket(
      { kind, ...spec },
      {
        onConnected: () => note(() => (this.connected = true)),
        onData: (data) => note(() => (this.heard = (this.heard + data.toString()).slice(-200))),
        onError: () => note(() => (this.failed = kind === "tcp")),
      },
    );
  }

  /** Rejects if a TCP connection is not made within `seconds`. */
  static async open(kind: "udp" | "tcp", source: Source, target: Target, options: Aim & { seconds?: number } = {}) {
    const spec = aim(source, target, options);
    const conversation = new Conversation(kind, spec);
    onTidy(() => conversation.close());
    await conversation.socket.opened;
    if (kind === "tcp" && !(await conversation.until(() => conversation.connected, options.seconds ?? 10))) {
      await conversation.close();
      throw new Error(`No TCP connection from ${source.name} to ${spec.address} port ${spec.port}`);
    }
    return conversation;
  }

  /** Whether a fresh question is echoed. Ask one at a time. */
  alive(seconds = this.kind === "tcp" ? 10 : 1): Promise<boolean> {
    const question = `<${++this.questions}>`;
    this.socket.send(question);
    return this.until(() => this.heard.includes(question), seconds);
  }

  close(): Promise<void> {
    return this.socket.close();
  }

  private until(holds: () => boolean, seconds: number): Promise<boolean> {
    return new Promise((resolve) => {
      // An answer that came while this process was busy is read before the verdict.
      const timer = setTimeout(() => setImmediate(() => resolve(holds())), seconds * 1000);
      this.wake = () => {
        if (!holds() && !this.failed) return;
        clearTimeout(timer);
        resolve(holds());
      };
      this.wake();
    });
  }
}

export interface Counts {
  sent: number;
  /** Reached the target. For a stream that must stay blocked, these are the leaks. */
  arrived: number;
  /** Not echoed in time. */
  lost: number;
  /** Extra copies, in either direction. */
  duplicates: number;
}

export interface StreamOptions extends Aim {
  everyMs?: number;
  /** How long a datagram may take before it is lost. */
  seconds?: number;
}

/** Opens a new UDP connection every 20 ms, so that each datagram meets the whole pipeline, and counts. */
export class Stream {
  /** So far. */
  readonly counts: Counts = { sent: 0, arrived: 0, lost: 0, duplicates: 0 };
  /** When each lost datagram was sent, to compare with the logs. */
  readonly lostAt: Date[] = [];
  /** And each that arrived. */
  readonly arrivedAt: Date[] = [];
  private readonly timer: NodeJS.Timeout;
  private readonly pending = new Set<Promise<void>>();
  private failure?: unknown;

  constructor(source: Source, target: Target, options: StreamOptions = {}) {
    const spec = aim(source, target, options);
    const send = (): void => {
      const done: Promise<void> = this.send(spec, options.seconds ?? 5)
        .catch((error: unknown) => void (this.failure ??= error))
        .finally(() => this.pending.delete(done));
      this.pending.add(done);
    };
    this.timer = setInterval(send, options.everyMs ?? 20);
    onTidy(() => clearInterval(this.timer));
    send();
  }

  /** Stops sending, and waits for the datagrams that are under way. */
  async stop(): Promise<Counts> {
    clearInterval(this.timer);
    await Promise.all(this.pending);
    if (this.failure) throw this.failure;
    return this.counts;
  }

  private async send(spec: ReturnType<typeof aim>, seconds: number): Promise<void> {
    const [text, sentAt] = [`!${++datagrams}`, new Date()];
    let [arrived, echoed] = [0, 0];
    let finish!: () => void;
    const finished = new Promise<void>((resolve) => (finish = () => void setImmediate(resolve)));
    let timer = setTimeout(finish, seconds * 1000);
    arrivals.set(text, () => arrived++ || (this.counts.arrived = this.arrivedAt.push(sentAt)));
    const onData = (data: Buffer): void => {
      if (data.toString() !== text || echoed++ > 0) return;
      clearTimeout(timer);
      timer = setTimeout(finish, 100); // Time for a duplicate to show.
    };
    const socket = new RemoteSocket({ kind: "udp", ...spec }, { onData });
    socket.send(text);
    this.counts.sent++;
    try {
      await Promise.all([socket.opened, finished]);
    } finally {
      arrivals.delete(text);
      await socket.close();
    }
    this.counts.duplicates += Math.max(arrived, echoed, 1) - 1;
    if (echoed > 0) return;
    this.counts.lost++;
    this.lostAt.push(sentAt);
  }
}

// Asks the server about one kind of object, in batches, until each has an answer.
import type { Log } from "../../log/log.js";
import { CallTimeout, type MessagingError, RemoteError } from "../../messaging/session.js";
import { literal, parseUuid, type Uuid } from "../../model/values.js";
import { Backlog, oldestOf, type Overdue } from "../../util/backlog.js";
import { Backoff, pause } from "../../util/backoff.js";
import type { Primitive } from "../decode/primitive.js";
import { BadReply, isRpcFailure, orFailure } from "../rpc.js";
import type { Ledger } from "./ledger.js";

/** Each lane sends one request at a time, and none waits for another lane. */
export const LANES = ["urgent", "members", "bulk"] as const;
export type Lane = (typeof LANES)[number];

export interface Source {
  /** For the log, in the plural. */
  readonly what: string;
  readonly batchSize: number;
  fetch(ids: readonly Uuid[]): Promise<readonly Primitive[]>;
  /** Returns the ids that the reply has left in doubt. */
  apply(ids: readonly Uuid[], reply: readonly Primitive[], sentAt: number): readonly Uuid[];
  /** The server fails on this object, though it answers about others. */
  setAside(id: Uuid, reason: string): void;
}

export interface Context {
  readonly log: Log;
  readonly ledger: Ledger;
  /** Whether the host still depends on this object. */
  readonly isKept: (id: Uuid) => boolean;
  /** Called after each reply. */
  readonly settle: () => void;
}

interface Due {
  lane: Lane;
  /** Only a request sent after this answers it. */
  since: number;
  sentAt?: number;
  /** The largest batch that it may travel in, once one has failed. */
  atMost: number;
  failedAlone?: boolean;
}

interface Waiter {
  readonly ids: Set<Uuid>;
  readonly since: number;
  readonly resolve: () => void;
}

const URGENT_PATIENCE_MS = 2000;
const NO_OBJECT = literal(parseUuid, "00000000-0000-0000-0000-000000000000");

function isRefusal(failure: MessagingError): boolean {
  return failure instanceof RemoteError || failure instanceof BadReply;
}

export class PullQueue {
  private readonly due = new Map<Uuid, Due>();
  private readonly backlog = new Backlog<Uuid>(() => `pulling ${this.source.what} from the server`);
  private readonly failing = new Backlog<Uuid>(
    (id) => `pulling ${this.source.what} from the server, which fails on ${id}`,
  );
  private readonly waiters = new Set<Waiter>();
  private readonly busy = new Set<Lane>();
  private readonly backoff = new Backoff(200, 4000);
  private readonly setAside = new Set<Uuid>();
  private readonly setAsideBackoff = new Backoff(2000, 300_000);
  private readonly stopping = new AbortController();
  private resting = new AbortController();
  private patience?: AbortController;
  private started = false;
  private batchSize: number;
  private lastComplaint?: string;

  constructor(
    private readonly source: Source,
    private readonly context: Context,
  ) {
    this.batchSize = source.batchSize;
  }

  get size(): number {
    return this.due.size;
  }

  get oldestDue(): Overdue | undefined {
    return oldestOf([this.backlog.oldest(), this.failing.oldest(this.context.isKept)]);
  }

  has(id: Uuid): boolean {
    return this.due.has(id);
  }

  /** Starts pulling, and cuts short any wait after a failure. */
  resume(): void {
    this.started = true;
    this.backoff.reset();
    this.resting.abort();
    this.resting = new AbortController();
    for (const lane of LANES) this.wake(lane);
  }

  stop(): void {
    this.stopping.abort();
    this.patience?.abort();
    this.resting.abort();
  }

  /** Sees to it that an answer is on its way. A request that is already out will do. */
  need(id: Uuid, lane: Lane): void {
    const due = this.due.get(id) ?? { lane, since: this.context.ledger.now(), atMost: Infinity };
    if (LANES.indexOf(lane) < LANES.indexOf(due.lane)) due.lane = lane;
    this.due.set(id, due);
    this.backlog.add(id);
    if (due.sentAt === undefined) this.wake(due.lane);
  }

  /** Resolves when each has been answered by a request sent after this call. */
  refresh(ids: Iterable<Uuid>, lane: Lane): Promise<void> {
    const waiting = new Set(ids);
    const since = this.context.ledger.now();
    for (const id of waiting) {
      const due = this.due.get(id);
      if (due) Object.assign(due, { since, sentAt: undefined });
      this.need(id, lane);
    }
    if (waiting.size === 0) return Promise.resolve();
    return new Promise((resolve) => this.waiters.add({ ids: waiting, since, resolve }));
  }

  cancel(id: Uuid): void {
    if ([...this.waiters].some((waiter) => waiter.ids.has(id))) return;
    this.due.delete(id);
    this.backlog.drop(id);
  }

  private get stopped(): boolean {
    return this.stopping.signal.aborted;
  }

  private wake(lane: Lane): void {
    if (!this.started || this.busy.has(lane)) return;
    this.busy.add(lane);
    // Deferred, so that all that one event asks for travels together.
    void Promise.resolve().then(async () => {
      for (let batch = this.take(lane); batch.size > 0; batch = this.take(lane)) {
        // Taken first, so that a failure that is older than the last `resume` is not followed by a rest.
        const { signal } = this.resting;
        const pulled = this.pull(batch);
        const rest = await (lane === "urgent" ? this.briefly(pulled) : pulled);
        if (rest && !signal.aborted) await pause(this.backoff.nextMs(), signal);
      }
      this.busy.delete(lane);
    });
  }

  /** One of several servers may have died with the request, and the next new port must not wait for its time-out. */
  private async briefly(pulled: Promise<boolean>): Promise<boolean> {
    this.patience = new AbortController();
    // The race would swallow an unforeseen error that comes after it is over.
    void pulled.then();
    const rest = await Promise.race([pulled, pause(URGENT_PATIENCE_MS, this.patience.signal)]);
    this.patience.abort();
    return rest === true;
  }

  private take(lane: Lane): Map<Uuid, Due> {
    const batch = new Map<Uuid, Due>();
    if (this.stopped) return batch;
    const ready = [...this.due].filter(([, due]) => due.lane === lane && due.sentAt === undefined);
    // Newest first, so that a small group does not wait for the members of a huge one.
    if (lane === "members") ready.reverse();
    const atMost = ready.reduce((largest, [, due]) => Math.max(largest, due.atMost), 0);
    for (const [id, due] of ready) {
      if (due.atMost === atMost && batch.size < Math.min(atMost, this.batchSize)) batch.set(id, due);
    }
    return batch;
  }

  /** Resolves to whether the lane should rest. */
  private async pull(batch: ReadonlyMap<Uuid, Due>): Promise<boolean> {
    let rest = false;
    await this.context.ledger.during(async (sentAt) => {
      for (const [id, due] of batch) {
        due.sentAt = sentAt;
        this.backlog.try(id);
      }
      const reply = await orFailure(this.source.fetch([...batch.keys()]));
      if (this.stopped) return;
      if (isRpcFailure(reply)) rest = await this.failed(batch, reply, sentAt);
      else this.succeeded(batch, reply, sentAt);
      for (const [id, due] of batch) {
        if (due.sentAt === sentAt) due.sentAt = undefined;
        if (this.due.get(id) === due) this.wake(due.lane);
      }
    });
    if (!this.stopped) this.context.settle();
    return rest;
  }

  private succeeded(batch: ReadonlyMap<Uuid, Due>, reply: readonly Primitive[], sentAt: number): void {
    this.backoff.reset();
    this.lastComplaint = undefined;
    if (batch.size >= this.batchSize)
      this.batchSize = Math.min(Math.ceil(this.batchSize * 1.25), this.source.batchSize);
    // The others have had their answer from a later request.
    const ids = [...batch].flatMap(([id, due]) => (this.due.get(id) === due ? id : []));
    const doubtful = new Set(this.source.apply(ids, reply, sentAt));
    for (const id of ids) this.failing.drop(id);
    for (const id of ids) if (!doubtful.has(id)) this.answered(id, sentAt);
  }

  /** Resolves to true if the server is at fault, and not an object. */
  private async failed(batch: ReadonlyMap<Uuid, Due>, failure: MessagingError, sentAt: number): Promise<boolean> {
    if (failure instanceof CallTimeout && batch.size > 1) this.batchSize = Math.ceil(batch.size / 2);
    // A question about nothing tells a bad object from a server that fails at everything.
    if (!isRefusal(failure) || isRpcFailure(await orFailure(this.source.fetch([NO_OBJECT])))) {
      const complaint = `cannot pull ${this.source.what}, and will try again: ${failure.message}`;
      const level = isRefusal(failure) || failure instanceof CallTimeout ? "warn" : "debug";
      if (complaint !== this.lastComplaint) this.context.log[level](complaint);
      this.lastComplaint = complaint;
      return true;
    }
    for (const [id, due] of batch) {
      due.atMost = Math.ceil(batch.size / 2);
      if (batch.size > 1 || this.due.get(id) !== due || this.stopped) continue;
      if (due.failedAlone) {
        this.source.setAside(id, failure.message);
        this.failing.add(id);
        this.answered(id, sentAt);
        void this.retryLater(id);
      }
      due.failedAlone = true;
    }
    return false;
  }

  private async retryLater(id: Uuid): Promise<void> {
    if (this.setAside.has(id) || this.setAside.add(id).size > 1) return;
    await pause(this.setAsideBackoff.nextMs(), this.stopping.signal);
    const ids = [...this.setAside];
    this.setAside.clear();
    await this.refresh(ids, "bulk");
    if (this.setAside.size === 0) this.setAsideBackoff.reset();
  }

  private answered(id: Uuid, sentAt: number): void {
    if ((this.due.get(id)?.since ?? Infinity) < sentAt) this.due.delete(id);
    this.backlog.done(id);
    if (this.due.has(id)) this.backlog.add(id);
    for (const waiter of this.waiters) {
      if (waiter.since < sentAt && waiter.ids.delete(id) && waiter.ids.size === 0) {
        this.waiters.delete(waiter);
        waiter.resolve();
      }
    }
  }
}

// Asks the server about one kind of object, in batches, until each has an answer.
import { setMaxListeners } from "node:events";
import type { Log } from "../../util/log.js";
import { CallTimeout, RemoteError } from "../../messaging/session.js";
import type { Uuid } from "../../model/values.js";
import { Backlog, oldestOf, type Overdue } from "../../util/backlog.js";
import { Backoff, pause } from "../../util/backoff.js";
import { messageOf, orFailure, Retryable } from "../../util/errors.js";
import { Patience } from "../../util/patience.js";
import { NO_OBJECT, type Primitive } from "../decode/primitive.js";
import { BadReply, ServerRestarted } from "../rpc.js";
import type { RevisionTracker } from "./revision-tracker.js";

/** Each lane sends one request at a time, unless one takes long. Only `bulk` ever waits for another lane. */
const LANES = ["urgent", "members", "bulk"] as const;
export type Lane = (typeof LANES)[number];

/** An object with this many rules, addresses or members takes the server a tenth of a second or more. */
export const LARGE = 1000;

export interface Source {
  /** For the log, in the plural. */
  readonly what: string;
  readonly batchSize: number;
  readonly fetch: (ids: readonly Uuid[], onOverdue?: () => void) => Promise<readonly Primitive[]>;
  /** Such an object travels alone, so that no other waits for it. */
  mayBeLarge(id: Uuid): boolean;
  /** Returns the ids that must be pulled again. */
  apply(ids: readonly Uuid[], reply: readonly Primitive[], sentAt: number): readonly Uuid[];
  /** The server fails on this object, though it answers about others. */
  quarantine(id: Uuid, reason: string): void;
}

export interface CacheContext {
  readonly log: Log;
  readonly revisions: RevisionTracker;
  /** Whether the host still depends on this object. */
  readonly isKept: (id: Uuid) => boolean;
  /** Called after each reply. */
  readonly flush: () => void;
  /** What the next bulk request must wait for, if anything. */
  readonly giveWay: () => Promise<void> | undefined;
}

interface Due {
  lane: Lane;
  /** Only a request sent after this answers it. */
  since: number;
  sentAt?: number;
  /** The largest batch that it may travel in, once one has failed. */
  atMost: number;
  failedAlone?: boolean;
  resting?: boolean;
}

interface Waiter {
  readonly ids: Set<Uuid>;
  readonly since: number;
  readonly resolve: () => void;
}

interface Request {
  readonly batch: ReadonlyMap<Uuid, Due>;
  /** On the revision tracker's clock, and by `performance.now()`. */
  readonly sentAt: number;
  readonly began: number;
  readonly resumed: AbortSignal;
  /** It has neither ended nor been given up. The reply to one that was given up is still taken. */
  open: boolean;
  readonly end: (rest: boolean) => void;
}

const SLOW_MS = 1000;
const LONGEST_BACKOFF_MS = 4000;
const LONGEST_REST_MS = 60_000;

/** A reply that is too large for the broker is never sent, and shows as a time-out. */
function mayBeAnObjectsFault(failure: Retryable): boolean {
  if (failure instanceof ServerRestarted) return false;
  return failure instanceof RemoteError || failure instanceof BadReply || failure instanceof CallTimeout;
}

/** Any number of waits may listen to it. */
function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

export class PullQueue {
  private readonly due = new Map<Uuid, Due>();
  private readonly backlog = new Backlog<Uuid>(() => `pulling ${this.source.what} from the server`);
  private readonly failing = new Backlog<Uuid>(
    (id) => `pulling ${this.source.what} from the server, which fails on ${id}`,
  );
  private readonly waiters = new Set<Waiter>();
  private readonly busy = new Set<Lane>();
  private readonly lanes = { urgent: new Patience(2000), members: new Patience(10_000), bulk: new Patience(10_000) };
  private readonly backoff = new Backoff(200, LONGEST_BACKOFF_MS);
  private readonly quarantine = new Map<Uuid, { readonly backoff: Backoff; waits: boolean }>();
  private readonly stopping = sharedController();
  private resting = sharedController();
  private started = false;
  private lastComplaint?: string;

  constructor(
    private readonly source: Source,
    private readonly context: CacheContext,
  ) {}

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
    this.resting = sharedController();
    for (const lane of LANES) this.wake(lane);
  }

  stop(): void {
    this.stopping.abort();
    this.resting.abort();
  }

  /** Sees to it that an answer is on its way. A request that is already out will do. */
  need(id: Uuid, lane: Lane): void {
    const due = this.due.get(id) ?? { lane, since: this.context.revisions.now(), atMost: Infinity };
    if (LANES.indexOf(lane) < LANES.indexOf(due.lane)) due.lane = lane;
    this.due.set(id, due);
    this.backlog.add(id);
    if (due.sentAt === undefined) this.wake(due.lane);
  }

  /** Resolves when each has been answered by a request sent after this call. */
  refresh(ids: Iterable<Uuid>, lane: Lane): Promise<void> {
    const waiting = new Set(ids);
    const since = this.context.revisions.now();
    for (const id of waiting) {
      const due = this.due.get(id);
      // A sync lets a request that is out end first: the server may be hard at work on it.
      if (due) Object.assign(due, lane === "bulk" ? { since } : { since, sentAt: undefined });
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

  /** The server has described an object that it had failed on. */
  recovered(id: Uuid): void {
    this.quarantine.delete(id);
    this.failing.drop(id);
  }

  private get stopped(): boolean {
    return this.stopping.signal.aborted;
  }

  private wake(lane: Lane): void {
    if (!this.started || this.busy.has(lane)) return;
    this.busy.add(lane);
    // Deferred, so that all that one event asks for travels together.
    void Promise.resolve().then(async () => {
      for (;;) {
        const ahead = lane === "bulk" ? this.context.giveWay() : undefined;
        if (ahead) await ahead;
        const batch = this.take(lane);
        if (batch.size === 0) break;
        // Taken first, so that a failure that is older than the last `resume` is not followed by a back-off.
        const { signal } = this.resting;
        const rest = await this.lanes[lane].wait(this.pull(batch, signal), this.stopping.signal);
        if (rest && !signal.aborted) await pause(this.backoff.nextMs(), signal);
      }
      this.busy.delete(lane);
    });
  }

  private take(lane: Lane): Map<Uuid, Due> {
    const batch = new Map<Uuid, Due>();
    if (this.stopped) return batch;
    const ready = [...this.due].filter(([, due]) => due.lane === lane && due.sentAt === undefined && !due.resting);
    for (const [id, due] of ready) if (this.quarantine.has(id) || this.source.mayBeLarge(id)) due.atMost = 1;
    const atMost = ready.reduce((largest, [, due]) => Math.max(largest, due.atMost), 0);
    // Newest first, so that a small group does not wait for the members of a huge one, or for a line of huge ones.
    if (lane === "members" || (lane === "urgent" && atMost === 1)) ready.reverse();
    for (const [id, due] of ready) {
      if (due.atMost === atMost && batch.size < Math.min(atMost, this.source.batchSize)) batch.set(id, due);
    }
    return batch;
  }

  /** Resolves to whether the lane should back off, once the request has ended or has been given up. */
  private pull(batch: ReadonlyMap<Uuid, Due>, resumed: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const sending = this.context.revisions.during((sentAt) =>
        this.send({ batch, sentAt, began: performance.now(), resumed, open: true, end: resolve }),
      );
      void sending.then(() => this.stopped || this.context.flush());
    });
  }

  private async send(request: Request): Promise<void> {
    for (const [id, due] of request.batch) {
      due.sentAt = request.sentAt;
      this.backlog.try(id);
    }
    const reply = await orFailure(this.source.fetch([...request.batch.keys()], () => void this.overdue(request)));
    if (this.stopped) return;
    const { open } = request;
    request.open = false;
    const failure = reply instanceof Retryable ? reply : this.succeeded(request, reply);
    this.release(request, open && failure !== undefined && (await this.failed(request, failure)));
  }

  private release({ batch, sentAt, end }: Request, rest: boolean): void {
    for (const [id, due] of batch) {
      if (due.sentAt === sentAt) due.sentAt = undefined;
      if (this.due.get(id) === due) this.wake(due.lane);
    }
    end(rest);
  }

  /** The request may be lost, or its worker may still be at it. So it is given up only if the server is free. */
  private async overdue(request: Request): Promise<void> {
    const tookMs = performance.now() - request.began;
    const waits = (): boolean => request.open && !this.stopped;
    const failure = new CallTimeout(`the server has not answered in ${Math.round(tookMs / 1000)} s`);
    this.complain(failure);
    while (waits() && !(await this.serverAnswers())) await pause(LONGEST_BACKOFF_MS, this.stopping.signal);
    if (!waits()) return;
    request.open = false;
    if (!request.resumed.aborted) this.blame(request, failure, tookMs);
    this.release(request, false);
    this.context.flush();
  }

  /** Returns a failure if the reply cannot be used. */
  private succeeded({ batch, sentAt }: Request, reply: readonly Primitive[]): BadReply | undefined {
    // The others have had their answer from a later request.
    const ids = [...batch].flatMap(([id, due]) => (this.due.get(id) === due || this.quarantine.has(id) ? id : []));
    let unanswered: ReadonlySet<Uuid>;
    try {
      unanswered = new Set(this.source.apply(ids, reply, sentAt));
    } catch (error) {
      return new BadReply(`cannot take in the reply: ${messageOf(error)}`);
    }
    this.backoff.reset();
    this.lastComplaint = undefined;
    for (const id of ids) {
      this.recovered(id);
      if (!unanswered.has(id)) this.answered(id, sentAt);
    }
    return undefined;
  }

  /** Resolves to true if the server is at fault, and not an object. */
  private async failed(request: Request, failure: Retryable): Promise<boolean> {
    const tookMs = performance.now() - request.began;
    const serverAtFault = !mayBeAnObjectsFault(failure) || !(await this.serverAnswers());
    if (this.stopped) return false;
    if (serverAtFault || failure instanceof CallTimeout) this.complain(failure);
    if (!serverAtFault) this.blame(request, failure, tookMs);
    else if (mayBeAnObjectsFault(failure)) this.rest(request, tookMs);
    return serverAtFault;
  }

  /** Pulls an id that does not exist. If that works, the failure was caused by an object and not by the server. */
  private serverAnswers(): Promise<boolean> {
    return orFailure(this.source.fetch([NO_OBJECT])).then((reply) => !(reply instanceof Retryable));
  }

  private complain(failure: Retryable): void {
    const complaint = `cannot pull ${this.source.what}, and will try again: ${failure.message}`;
    const level = mayBeAnObjectsFault(failure) ? "warn" : "debug";
    if (complaint !== this.lastComplaint) this.context.log[level](complaint);
    this.lastComplaint = complaint;
  }

  /** Splits the batch, until the object at fault is alone. If it then fails twice, it is quarantined. */
  private blame(request: Request, failure: Retryable, tookMs: number): void {
    const { batch, sentAt } = request;
    // Each round of time-outs takes minutes.
    const parts = failure instanceof CallTimeout ? 8 : 2;
    this.rest(request, tookMs);
    for (const [id, due] of batch) {
      due.atMost = Math.ceil(batch.size / parts);
      if (batch.size > 1 || this.due.get(id) !== due) continue;
      if (due.failedAlone || this.quarantine.has(id)) {
        this.source.quarantine(id, failure.message);
        this.answered(id, sentAt);
        void this.retryLater(id, tookMs);
      }
      due.failedAlone = true;
    }
  }

  /** The longer the server took over a failed request, the longer its objects wait before they are pulled again. */
  private rest({ batch, resumed }: Request, tookMs: number): void {
    if (tookMs < SLOW_MS) return;
    for (const due of batch.values()) due.resting = true;
    void pause(Math.min(tookMs * (0.25 + Math.random() / 4), LONGEST_REST_MS), resumed).then(() => {
      for (const due of batch.values()) due.resting = false;
      for (const lane of LANES) this.wake(lane);
    });
  }

  private async retryLater(id: Uuid, tookMs: number): Promise<void> {
    const entry = this.quarantine.get(id) ?? { backoff: new Backoff(2000, 300_000), waits: false };
    this.quarantine.set(id, entry);
    this.failing.add(id);
    if (entry.waits) return;
    const wasKept = this.context.isKept(id);
    entry.waits = true;
    await pause(Math.max(entry.backoff.nextMs(), tookMs < SLOW_MS ? 0 : tookMs * 10), this.stopping.signal);
    entry.waits = false;
    if (this.quarantine.get(id) !== entry) return;
    if (wasKept && !this.context.isKept(id)) this.recovered(id);
    else this.need(id, "bulk");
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

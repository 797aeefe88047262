import type { Uuid } from "../../model/values.js";
import type { Fields, Primitive } from "../decode/primitive.js";
import { type CacheContext, type Lane, LARGE, PullQueue, type Source } from "./pull-queue.js";
import { lastGood } from "../../model/resources.js";
import type { Decoded } from "../decode/check.js";
import type { Answers } from "./answers.js";

export interface Supply extends Pick<Source, "what" | "batchSize" | "fetch"> {
  /**
   * For a type that is often large, and whose revision follows every change. Such an object travels alone until its
   * size is known. If it is large, it is pulled again only when this cheaper call shows another revision.
   */
  readonly list?: Source["fetch"];
}

function isLarge({ fields }: Primitive): boolean {
  return Object.values(fields).some((field) => Array.isArray(field) && field.length >= LARGE);
}

/** The objects of one type that the host depends on. */
export abstract class Store<T> {
  readonly queue: PullQueue;
  /** From the moment that an id is in here, each push about it is taken. */
  readonly tracked = new Set<Uuid>();
  /** The large objects, each with the revision that is held, if one is. */
  private readonly large = new Map<Uuid, number | undefined>();
  /** Listed at the revision that is held. */
  private readonly unchanged = new WeakSet<Primitive>();

  constructor(
    protected readonly context: CacheContext,
    private readonly supply: Supply,
    readonly answers: Answers<T>,
  ) {
    this.queue = new PullQueue(
      {
        ...supply,
        fetch: (ids, onOverdue) => this.fetchFrom(ids, onOverdue),
        mayBeLarge: (id) => this.large.has(id) || (supply.list !== undefined && !this.answers.map.has(id)),
        apply: (ids, reply, sentAt) => this.apply(ids, reply, sentAt),
        quarantine: (id, reason) => {
          if (this.large.has(id)) this.large.set(id, undefined);
          this.quarantine(id, reason);
        },
      },
      context,
    );
  }

  /** Returns whether it has an answer. */
  need(id: Uuid, lane: Lane): boolean {
    this.tracked.add(id);
    if (this.answers.map.has(id)) return true;
    this.queue.need(id, lane);
    return false;
  }

  updated(object: Primitive): void {
    if (this.context.revisions.admit(object.id, object.revision)) this.takeNews(object);
    // Only the server can tell a late copy from a new object under the old id.
    else if (this.context.revisions.isDeleted(object.id)) this.invalidate(object.id);
  }

  /** For a push that says no more than that something has changed. */
  invalidate(id: Uuid): void {
    if (this.tracked.has(id)) this.askAgain(id);
  }

  deleted(id: Uuid): void {
    this.context.revisions.delete(id);
    this.queue.recovered(id);
    this.large.delete(id);
    this.takeAbsence(id);
  }

  keepOnly(needed: ReadonlySet<Uuid>): void {
    for (const id of this.tracked) {
      if (needed.has(id)) continue;
      this.tracked.delete(id);
      this.large.delete(id);
      this.forget(id);
    }
  }

  protected askAgain(id: Uuid): void {
    void this.queue.refresh([id], "urgent");
  }

  private takeNews(object: Primitive, sentAt?: number): void {
    this.take(object, sentAt);
    if (this.tracked.has(object.id) && isLarge(object)) this.large.set(object.id, object.revision);
    else this.large.delete(object.id);
  }

  private fetchFrom(ids: readonly Uuid[], onOverdue?: () => void): Promise<readonly Primitive[]> {
    const { fetch, list } = this.supply;
    const [id] = ids;
    if (!list || id === undefined || ids.length > 1 || this.large.get(id) === undefined) return fetch(ids, onOverdue);
    return list(ids, onOverdue).then(([listed]) => {
      if (listed?.revision === undefined || listed.revision !== this.large.get(id)) return fetch(ids, onOverdue);
      this.unchanged.add(listed);
      return [listed];
    });
  }

  private apply(ids: readonly Uuid[], reply: readonly Primitive[], sentAt: number): Uuid[] {
    const { revisions } = this.context;
    const objects = new Map(reply.map((object) => [object.id, object]));
    const unanswered: Uuid[] = [];
    for (const id of ids) {
      const object = objects.get(id);
      if (object !== undefined) {
        if (this.unchanged.has(object)) continue;
        if (revisions.admit(id, object.revision, sentAt)) this.takeNews(object, sentAt);
        else if (this.tracked.has(id) && !this.answers.map.has(id)) unanswered.push(id);
      } else if (revisions.admitAbsence(id, sentAt)) {
        this.large.delete(id);
        this.takeAbsence(id);
      } else unanswered.push(id);
    }
    return unanswered;
  }

  /** Takes the newest copy of an object, which may not be tracked. `sentAt` is absent for a push. */
  protected abstract take(object: Primitive, sentAt?: number): void;

  protected takeAbsence(id: Uuid): void {
    if (this.tracked.has(id)) this.answers.set(id, { kind: "absent" });
  }

  protected quarantine(id: Uuid, reason: string): void {
    if (this.tracked.has(id)) this.answers.set(id, { kind: "unreadable", reason });
  }

  protected forget(id: Uuid): void {
    this.answers.delete(id);
  }
}

/** For a type of which each push is the whole object. */
export class WholeStore<T> extends Store<T> {
  constructor(
    context: CacheContext,
    supply: Supply,
    answers: Answers<T>,
    private readonly decode: (fields: Fields, before?: T) => Decoded<T>,
  ) {
    super(context, supply, answers);
  }

  protected take({ id, fields }: Primitive): void {
    if (this.tracked.has(id)) this.answers.set(id, this.decode(fields, lastGood(this.answers.map.get(id))));
  }
}

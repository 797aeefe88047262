import type { Uuid } from "../../model/values.js";
import type { Primitive } from "../decode/primitive.js";
import { type Context, type Lane, PullQueue, type Source } from "./pull-queue.js";

/** The objects of one type that the host depends on. */
export abstract class Store {
  readonly queue: PullQueue;
  /** From the moment that an id is in here, each push about it is taken. */
  readonly tracked = new Set<Uuid>();

  constructor(
    protected readonly context: Context,
    source: Pick<Source, "what" | "batchSize" | "fetch">,
  ) {
    this.queue = new PullQueue(
      {
        ...source,
        apply: (ids, reply, sentAt) => this.apply(ids, reply, sentAt),
        setAside: (id, reason) => this.setAside(id, reason),
      },
      context,
    );
  }

  /** Returns whether it has an answer. */
  need(id: Uuid, lane: Lane): boolean {
    this.tracked.add(id);
    if (this.isAnswered(id)) return true;
    this.queue.need(id, lane);
    return false;
  }

  updated(object: Primitive): void {
    if (this.context.ledger.admit(object.id, object.revision)) this.take(object);
    // Only the server can tell a late copy from a new object under the old id.
    else if (this.context.ledger.isDeleted(object.id)) this.doubt(object.id);
  }

  /** For a push that says no more than that something has changed. */
  doubt(id: Uuid): void {
    if (this.tracked.has(id)) this.askAgain(id);
  }

  deleted(id: Uuid): void {
    this.context.ledger.delete(id);
    this.takeAbsence(id);
  }

  keepOnly(needed: ReadonlySet<Uuid>): void {
    for (const id of this.tracked) {
      if (needed.has(id)) continue;
      this.tracked.delete(id);
      this.forget(id);
    }
  }

  protected askAgain(id: Uuid): void {
    void this.queue.refresh([id], "urgent");
  }

  private apply(ids: readonly Uuid[], reply: readonly Primitive[], sentAt: number): Uuid[] {
    const { ledger } = this.context;
    const objects = new Map(reply.map((object) => [object.id, object]));
    const doubtful: Uuid[] = [];
    for (const id of ids) {
      const object = objects.get(id);
      if (object !== undefined) {
        if (ledger.admit(id, object.revision, sentAt)) this.take(object, sentAt);
        else if (this.tracked.has(id) && !this.isAnswered(id)) doubtful.push(id);
      } else if (ledger.admitAbsence(id, sentAt)) this.takeAbsence(id);
      else doubtful.push(id);
    }
    return doubtful;
  }

  protected abstract isAnswered(id: Uuid): boolean;
  /** A copy that is news, of an object that may not be tracked. `sentAt` is absent for a push. */
  protected abstract take(object: Primitive, sentAt?: number): void;
  protected abstract takeAbsence(id: Uuid): void;
  protected abstract setAside(id: Uuid, reason: string): void;
  protected abstract forget(id: Uuid): void;
}

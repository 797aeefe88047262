// Puts pushes and pull replies in order. They race, and pushes from different server processes overtake each other.
import type { Uuid } from "../../model/values.js";

interface Stamp {
  readonly revision: number;
  readonly heardAt: number;
}

const DELETED = Infinity;
/** Between one and two times this many objects that do not concern the host are remembered. */
export const REMEMBERED = 10_000;

/**
 * The newest revision heard of each object, on a clock that counts events.
 *
 * A reply is newer than all that was heard before its request was sent, whatever the revisions say, so a database
 * that was restored from a backup is followed. Otherwise the higher revision wins, and a delete beats all.
 */
export class RevisionTracker {
  private clock = 0;
  private young = new Map<Uuid, Stamp>();
  private old = new Map<Uuid, Stamp>();
  private youngSince = 0;
  private added = 0;
  private readonly requests = new Set<number>();

  constructor(private readonly isKept: (id: Uuid) => boolean) {}

  get size(): number {
    return this.young.size + this.old.size;
  }

  now(): number {
    return ++this.clock;
  }

  /** Nothing that is heard while the request is out is forgotten. */
  async during(request: (sentAt: number) => Promise<void>): Promise<void> {
    const sentAt = this.now();
    this.requests.add(sentAt);
    await request(sentAt);
    this.requests.delete(sentAt);
  }

  revisionOf(id: Uuid): number | undefined {
    return this.stampOf(id)?.revision;
  }

  isDeleted(id: Uuid): boolean {
    return this.revisionOf(id) === DELETED;
  }

  /** Is this copy at least as new as what is known? `sentAt` is when it was asked for; a push has none. */
  admit(id: Uuid, revision: number | undefined, sentAt = 0): boolean {
    const known = this.stampOf(id);
    const contested = known !== undefined && known.heardAt > sentAt;
    if (contested && (known.revision === DELETED || (revision ?? known.revision) < known.revision)) return false;
    this.record(id, revision ?? (contested ? known.revision : 0));
    return true;
  }

  /** Does a reply that lacks the object prove it gone? Not if it was heard of meanwhile: it may be new. */
  admitAbsence(id: Uuid, sentAt: number): boolean {
    const known = this.stampOf(id);
    if (known === undefined) return true;
    if (known.heardAt > sentAt) return known.revision === DELETED;
    this.delete(id);
    return true;
  }

  delete(id: Uuid): void {
    this.record(id, DELETED);
  }

  private stampOf(id: Uuid): Stamp | undefined {
    return this.young.get(id) ?? this.old.get(id);
  }

  private record(id: Uuid, revision: number): void {
    if (!this.young.has(id)) this.added++;
    this.young.set(id, { revision, heardAt: this.now() });
    const [oldestRequest = Infinity] = this.requests;
    if (this.added < REMEMBERED || oldestRequest < this.youngSince) return;
    const survivors = [...this.old].filter(([each]) => !this.young.has(each) && this.isKept(each));
    [this.old, this.young] = [this.young, new Map(survivors)];
    this.youngSince = this.now();
    this.added = 0;
  }
}

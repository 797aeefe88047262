/** Work that is due, and since when by `performance.now()`. */
export interface Overdue {
  readonly what: string;
  readonly since: number;
}

export function oldestOf(all: readonly (Overdue | undefined)[]): Overdue | undefined {
  return all.reduce((oldest, each) => (each && each.since < (oldest?.since ?? Infinity) ? each : oldest), undefined);
}

/**
 * Tells a queue that is stuck from one that is merely long. An item's wait counts from its first try, and before that
 * from when the queue last moved.
 */
export class Backlog<Key> {
  /** Both are in the order of their times. */
  private readonly waiting = new Map<Key, number>();
  private readonly tried = new Map<Key, number>();
  private movedAt = -Infinity;

  constructor(private readonly describe: (key: Key) => string) {}

  get size(): number {
    return this.waiting.size + this.tried.size;
  }

  add(key: Key): void {
    if (!this.waiting.has(key) && !this.tried.has(key)) this.waiting.set(key, performance.now());
  }

  try(key: Key): void {
    if (this.waiting.delete(key)) this.tried.set(key, performance.now());
  }

  done(key: Key): void {
    if (this.drop(key)) this.movedAt = performance.now();
  }

  /** It is no longer due, which is no progress. Returns whether it was. */
  drop(key: Key): boolean {
    return this.waiting.delete(key) || this.tried.delete(key);
  }

  keepOnly(keys: ReadonlySet<Key>): void {
    for (const key of [...this.waiting.keys(), ...this.tried.keys()]) if (!keys.has(key)) this.done(key);
  }

  /** Makes these the items that are due. */
  replace(keys: ReadonlySet<Key>): void {
    this.keepOnly(keys);
    for (const key of keys) this.add(key);
  }

  /** It looks only as far as the first that `counts`. */
  oldest(counts: (key: Key) => boolean = () => true): Overdue | undefined {
    const first = (items: ReadonlyMap<Key, number>, notBefore: number): Overdue | undefined => {
      for (const [key, at] of items)
        if (counts(key)) return { what: this.describe(key), since: Math.max(at, notBefore) };
      return undefined;
    };
    return oldestOf([first(this.tried, -Infinity), first(this.waiting, this.movedAt)]);
  }
}

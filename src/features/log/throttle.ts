import { FairQueue } from "../../util/fair-queue.js";

/** Across all senders. */
const MOST_WAITING = 1000;

/** Lets items through at a rate. Senders take turns, so a busy one loses its own items and nobody else's. */
export class Throttle<Item> {
  private readonly queue: FairQueue<string, Item>;
  private tokens: number;
  private filledAt = performance.now();

  constructor(
    private readonly perSecond: number,
    private readonly burst: number,
  ) {
    this.queue = new FairQueue(burst, Math.max(burst, MOST_WAITING));
    this.tokens = burst;
  }

  get waiting(): number {
    return this.queue.size;
  }

  /** The longest that a caller may wait between two calls of `take`, and still get the whole rate. */
  get fillMs(): number {
    return (1000 * this.burst) / this.perSecond;
  }

  add(sender: string, item: Item): void {
    this.queue.add(sender, item);
  }

  take(): Item[] {
    const now = performance.now();
    this.tokens = Math.min(this.burst, this.tokens + ((now - this.filledAt) * this.perSecond) / 1000);
    this.filledAt = now;
    const items: Item[] = [];
    for (; this.tokens >= 1 && this.queue.size > 0; this.tokens--) items.push(this.queue.take() as Item);
    return items;
  }
}

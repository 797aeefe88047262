/** A bounded queue whose senders take turns. When it is full, whoever has the most waiting loses the oldest. */
export class FairQueue<Key, Item> {
  /** In the order of their turns. None is empty. */
  private readonly lanes = new Map<Key, Item[]>();
  private waiting = 0;

  constructor(
    private readonly mostOfOne: number,
    private readonly most: number,
  ) {}

  get size(): number {
    return this.waiting;
  }

  add(key: Key, item: Item): void {
    const lane = this.lanes.get(key) ?? [];
    this.lanes.set(key, lane);
    lane.push(item);
    this.waiting++;
    if (lane.length > this.mostOfOne) this.shift(key, lane);
    else if (this.waiting > this.most)
      this.shift(...[...this.lanes].reduce((longest, each) => (each[1].length > longest[1].length ? each : longest)));
  }

  take(): Item | undefined {
    const [first] = this.lanes;
    if (!first) return undefined;
    this.lanes.delete(first[0]);
    this.lanes.set(...first);
    return this.shift(...first);
  }

  private shift(key: Key, lane: Item[]): Item | undefined {
    this.waiting--;
    if (lane.length === 1) this.lanes.delete(key);
    return lane.shift();
  }
}

/** Remembers at least the last `size` ids, and at most twice as many. */
export class RecentIds {
  private newer = new Set<string>();
  private older = new Set<string>();

  constructor(private readonly size: number) {}

  /** Notes the id, and says whether it was known already. */
  repeats(id: string): boolean {
    if (this.newer.has(id) || this.older.has(id)) return true;
    if (this.newer.size === this.size) [this.older, this.newer] = [this.newer, new Set()];
    this.newer.add(id);
    return false;
  }
}

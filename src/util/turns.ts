// Long work gives way to heartbeats and keep-alives.

const ITEMS_PER_TURN = 1024;
const PORTS_PER_TURN = 256;

/** Resolves after the input and the timers that are due have had their turn. */
export function nextTurn(): Promise<void> {
  // A single setImmediate, called while input is handled, would run before any timer.
  return new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
}

/** Follows work that was done for each of so many ports. */
export async function nextTurnAfter(ports: readonly unknown[]): Promise<void> {
  if (ports.length > PORTS_PER_TURN) await nextTurn();
}

/** Like `map`, for a list as long as a full host's flows. */
export async function mapInTurns<T, R>(items: readonly T[], change: (item: T) => R): Promise<R[]> {
  const results: R[] = [];
  for (const item of items) {
    if (results.push(change(item)) % ITEMS_PER_TURN === 0) await nextTurn();
  }
  return results;
}

/** Equality of immutable data. It is quick where the two sides share their parts, as successive models do. */
export function same(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, i) => same(item, b[i]));
  if (a instanceof Map || a instanceof Set) return (b instanceof Map || b instanceof Set) && same([...a], [...b]);
  const [left, right] = [a as Record<string, unknown>, b as Record<string, unknown>];
  for (const key in left) if (!same(left[key], right[key])) return false;
  for (const key in right) if (!(key in left) && right[key] !== undefined) return false;
  return true;
}

/** `next`, unless it equals `previous`: then the old object stays, and identity goes on telling what has changed. */
export function renewed<T>(previous: T | undefined, next: T): T {
  return same(previous, next) ? (previous as T) : next;
}

/** Keeps a pure function's last result for each subject, which makes what has not changed all but free. */
export function remembered<Subject extends object, Rest extends unknown[], Result>(
  work: (subject: Subject, ...rest: Rest) => Result,
): (subject: Subject, ...rest: Rest) => Result {
  const results = new WeakMap<Subject, { rest: Rest; result: Result }>();
  return (subject, ...rest) => {
    const known = results.get(subject);
    if (known && same(known.rest, rest)) return known.result;
    const result = work(subject, ...rest);
    results.set(subject, { rest, result });
    return result;
  };
}

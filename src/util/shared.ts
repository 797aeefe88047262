/** Each caller gets a run of `work` that begins after its call and after `ready`. Those who wait share one. */
export function shared<T>(work: () => T | Promise<T>, ready?: () => Promise<void>): () => Promise<T> {
  let current: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = async (): Promise<T> => {
    await current;
    try {
      await ready?.();
    } finally {
      next = undefined;
    }
    const run = Promise.resolve().then(work);
    current = Promise.allSettled([run]);
    return run;
  };
  return () => (next ??= begin());
}

/** What the lab must undo, newest first. */
const steps: (() => unknown)[] = [];

export function onTidy(step: () => unknown): void {
  steps.push(step);
}

/** Returns a function that undoes whatever is made from now on. */
export function checkpoint(): () => Promise<void> {
  const depth = steps.length;
  return async () => {
    const errors: unknown[] = [];
    for (const step of steps.splice(depth).reverse()) {
      try {
        await step();
      } catch (error) {
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  };
}

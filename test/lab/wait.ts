import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

export interface Patience {
  seconds?: number;
  everyMs?: number;
}

/** In seconds. A shorter one makes a scenario fail sooner while it is being written. */
const PATIENCE = Number(process.env.HOLDFAST_LAB_PATIENCE ?? 90);

type Truthy<T> = Exclude<T, false | null | undefined | 0 | "">;

/** Asks until the answer is truthy, and returns it. Without `everyMs` it asks less often as time passes. */
export async function waitFor<T>(
  what: string,
  ask: () => T | Promise<T>,
  { seconds = PATIENCE, everyMs }: Patience = {},
): Promise<Truthy<T>> {
  const began = performance.now();
  for (;;) {
    const answer = await ask();
    if (answer) return answer as Truthy<T>;
    const waitedMs = performance.now() - began;
    if (waitedMs > seconds * 1000) throw new Error(`Waited ${seconds} s in vain for ${what}`);
    await sleep(everyMs ?? Math.min(20 + waitedMs / 5, 400));
  }
}

export function listening(host: string, port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(port, host, () => {
      socket.destroy();
      resolve(true);
    }).on("error", () => resolve(false));
  });
}

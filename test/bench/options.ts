export interface Options {
  ports: number;
  sizes: number[];
  hosts: number;
  runs: number;
  /** Seconds that an agent has for any one step. */
  limit: number;
  python: boolean;
}

export function progress(step: string): void {
  console.log(`${(performance.now() / 1000).toFixed(0).padStart(5)} s  ${step}`);
}

/** The Python agent may run out of time. What was measured before that stands. */
export async function withinLimit(work: () => Promise<unknown>): Promise<void> {
  await work().catch((error: Error) => {
    if (!error.message.startsWith("Waited")) throw error;
    progress(`The Python agent has run out of time. ${error.message}`);
  });
}

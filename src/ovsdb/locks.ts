import type { OvsdbClient } from "./client.js";
import { OvsdbError } from "./errors.js";

/** The OVSDB locks that we hold. A lock ends with its connection, so each is asked for again on the next one. */
export class Locks {
  /** By name: the timer that runs while the lock is being waited for. */
  private readonly held = new Map<string, NodeJS.Timeout | undefined>();

  constructor(
    private readonly patienceMs: number,
    private readonly onLost: (name: string) => void,
  ) {}

  async take(client: OvsdbClient, name: string): Promise<boolean> {
    if (this.held.has(name)) return true;
    const granted = await client.lock(name);
    if (granted) this.held.set(name, undefined);
    else await client.unlock(name);
    return granted;
  }

  /** A refusal is not yet a loss: the holder may be our own last connection, whose end the server has yet to see. */
  async retake(client: OvsdbClient): Promise<void> {
    await Promise.all(
      [...this.held.keys()].map(async (name) => {
        const giveUp = (): void => this.lose(client, name);
        this.held.set(name, setTimeout(giveUp, this.patienceMs));
        if (await client.lock(name)) this.notice(client, name, true);
      }),
    );
  }

  /** The server has granted a lock, or given it to a thief. */
  notice(client: OvsdbClient, name: string, granted: boolean): void {
    if (!this.held.has(name)) return;
    clearTimeout(this.held.get(name));
    if (!granted) this.lose(client, name);
  }

  disconnected(): void {
    for (const timer of this.held.values()) clearTimeout(timer);
  }

  private lose(client: OvsdbClient, name: string): void {
    this.held.delete(name);
    client.unlock(name).catch((error: unknown) => {
      // A connection that is gone has left the queue as well.
      if (!(error instanceof OvsdbError)) throw error;
    });
    this.onLost(name);
  }
}

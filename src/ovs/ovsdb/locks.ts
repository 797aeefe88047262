import type { OvsdbClient } from "./client.js";
import { orFailure } from "../../util/errors.js";

/** The OVSDB locks that we hold. A lock ends with its connection, so each is asked for again on the next one. */
export class Locks {
  private readonly held = new Set<string>();
  /** Those that this connection has yet to be granted. The timer starts when the server has said no. */
  private readonly awaited = new Map<string, NodeJS.Timeout | undefined>();

  constructor(
    private readonly patienceMs: number,
    private readonly onLost: (name: string) => void,
  ) {}

  async take(client: OvsdbClient, name: string): Promise<boolean> {
    if (this.held.has(name)) return true;
    const granted = await client.lock(name);
    if (granted) this.held.add(name);
    else await client.unlock(name);
    return granted;
  }

  /** A refusal is not yet a loss: the holder may be our own last connection, whose end the server has yet to see. */
  async retake(client: OvsdbClient): Promise<void> {
    await Promise.all(
      [...this.held].map(async (name) => {
        this.awaited.set(name, undefined);
        if (await client.lock(name)) this.notice(client, name, true);
        if (!this.awaited.has(name)) return;
        const timer = setTimeout(() => this.notice(client, name, false), this.patienceMs);
        this.awaited.set(name, timer);
      }),
    );
  }

  /** The server has granted a lock, or somebody else has it. */
  notice(client: OvsdbClient, name: string, granted: boolean): void {
    clearTimeout(this.awaited.get(name));
    this.awaited.delete(name);
    if (granted || !this.held.delete(name)) return;
    // A connection that is gone has left the queue as well.
    void orFailure(client.unlock(name));
    this.onLost(name);
  }

  disconnected(): void {
    for (const timer of this.awaited.values()) clearTimeout(timer);
    this.awaited.clear();
  }
}

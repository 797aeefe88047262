// The connections of one listener. Their number, and the time and memory that each may take, are bounded.
import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import split from "split2";
import type { Log } from "../util/log.js";
import { unlessSystemError } from "../util/errors.js";

export interface Terms {
  /** For the log, such as "The status socket". */
  readonly name: string;
  /** What ends a request. A connection has only one. */
  readonly end: RegExp;
  readonly longestRequest: number;
  /** How many connections may be served at once. */
  readonly most: number;
}

/** `request` lacks its end. `hungUp` is aborted when the connection closes. */
export type Serve = (client: Socket, request: string, hungUp: AbortSignal) => void;

const REQUEST_TIMEOUT_MS = 30_000;
const MOST_UNHEARD = 512;
/** The answers that clients have not read yet. One client alone may have more. */
const MOST_UNREAD_BYTES = 32 * 2 ** 20;
/** Two listeners, each with its heard and its unheard clients, leave the agent half of its descriptors. */
const SHARE_OF_DESCRIPTORS = 1 / 8;
const USUAL_DESCRIPTORS = 1024;
const WARN_EVERY_MS = 60_000;

function descriptorLimit(): number {
  const limits = unlessSystemError(() => readFileSync("/proc/self/limits", "latin1")) ?? "";
  return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? USUAL_DESCRIPTORS);
}

/** When there is no room, the oldest connection goes. To refuse the newest would let idle ones lock everybody out. */
export class Connections {
  /** Clients whose request is incomplete. They have a limit of their own, so they displace no client that has asked. */
  private readonly unheard = new Set<Socket>();
  private readonly heard = new Set<Socket>();
  private readonly behind = new Set<Socket>();
  private readonly most: number;
  private quietUntil = 0;

  constructor(
    private readonly terms: Terms,
    private readonly serve: Serve,
    private readonly log: Log,
  ) {
    this.most = Math.min(terms.most, Math.floor(descriptorLimit() * SHARE_OF_DESCRIPTORS));
  }

  admit(client: Socket): void {
    const hungUp = new AbortController();
    const impatience = setTimeout(() => this.drop(client), REQUEST_TIMEOUT_MS);
    client.on("error", () => this.drop(client));
    client.on("end", () => {
      if (this.unheard.has(client)) this.drop(client);
    });
    client.on("close", () => {
      clearTimeout(impatience);
      this.drop(client);
      hungUp.abort();
    });
    this.seat(client, this.unheard, Math.min(this.most, MOST_UNHEARD));
    client.on("data", () => client.bytesRead > this.terms.longestRequest && this.drop(client));
    client.pipe(split(this.terms.end), { end: false }).on("data", (request: string) => {
      if (!this.unheard.delete(client)) return;
      clearTimeout(impatience);
      this.seat(client, this.heard, this.most);
      this.serve(client, request, hungUp.signal);
    });
  }

  write(client: Socket, data: string | Buffer): void {
    if (!client.writable) return;
    client.write(data, () => {
      if (client.writableLength === 0) this.behind.delete(client);
    });
    if (client.writableLength === 0) return;
    this.behind.add(client);
    let unread = [...this.behind].reduce((sum, { writableLength }) => sum + writableLength, 0);
    for (const slow of this.behind) {
      if (unread <= MOST_UNREAD_BYTES) break;
      if (slow === client) continue;
      unread -= slow.writableLength;
      this.evict(slow, "clients that do not read their answers");
    }
  }

  close(): void {
    for (const client of [...this.unheard, ...this.heard]) this.drop(client);
  }

  private seat(client: Socket, seats: Set<Socket>, most: number): void {
    const [oldest] = seats;
    if (oldest && seats.size >= most) this.evict(oldest, `more than ${most} connections`);
    seats.add(client);
  }

  private evict(client: Socket, trouble: string): void {
    this.drop(client);
    if (performance.now() < this.quietUntil) return;
    this.quietUntil = performance.now() + WARN_EVERY_MS;
    this.log.warn(`${this.terms.name} has ${trouble}, and closes the oldest`);
  }

  private drop(client: Socket): void {
    for (const seats of [this.unheard, this.heard, this.behind]) seats.delete(client);
    client.destroy();
  }
}

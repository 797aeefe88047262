/** Sockets in other network namespaces. One small process holds them all, so a guest costs no process of its own. */
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { Writable } from "node:stream";

export type SocketSpec = { namespace: string } & (
  | { kind: "udp" | "tcp"; address: string; port: number; sourceAddress?: string; sourcePort?: number }
  /** UDP and TCP. It reports the datagrams that start with "!", and answers each datagram after `seconds`. */
  | { kind: "echo"; port: number; seconds?: number }
  | { kind: "frames"; device: string }
);

export interface Listener {
  onConnected?(): void;
  onData?(data: Buffer): void;
  /** A refusal or a reset, after the socket was opened. */
  onError?(message: string): void;
}

interface Event {
  id: number;
  event: "open" | "connected" | "data" | "error" | "closed";
  data: string;
  message: string;
}

const handlers = new Map<number, (event: Event) => void>();
let orders: Writable | undefined;
let count = 0;

function startHolder(): Writable {
  const command = ["-n", "-15", "/usr/bin/python3", "-IS", `${import.meta.dirname}/sockets.py`];
  const holder = spawn("nice", command, { stdio: ["pipe", "pipe", "inherit"], detached: true });
  holder.on("exit", (code) => {
    throw new Error(`sockets.py exited with ${code}`);
  });
  createInterface(holder.stdout).on("line", (line) => {
    const event = JSON.parse(line) as Event;
    handlers.get(event.id)?.(event);
  });
  return holder.stdin;
}

export class RemoteSocket {
  /** Rejects if the socket cannot be made, so that a broken probe is never taken for a blocked packet. */
  readonly opened: Promise<void>;
  private readonly id = ++count;
  private closing?: Promise<void>;
  private onClosed?: () => void;

  constructor(spec: SocketSpec, listener: Listener = {}) {
    this.opened = new Promise((resolve, reject) => {
      let open = false;
      handlers.set(this.id, ({ event, data, message }) => {
        if (event === "open") {
          open = true;
          resolve();
        } else if (event === "connected") listener.onConnected?.();
        else if (event === "data") listener.onData?.(Buffer.from(data, "hex"));
        else if (event === "closed") this.onClosed?.();
        else if (open) listener.onError?.(message);
        else reject(new Error(`Cannot open ${JSON.stringify(spec)}: ${message}`));
      });
    });
    this.order({ open: spec });
  }

  send(data: Buffer | string): void {
    this.order({ send: Buffer.from(data).toString("hex") });
  }

  /** Makes an echo server speak unasked, on each of its TCP connections. */
  push(text: string): void {
    this.order({ push: Buffer.from(text).toString("hex") });
  }

  close(): Promise<void> {
    return (this.closing ??= new Promise((resolve) => {
      this.onClosed = () => {
        handlers.delete(this.id);
        resolve();
      };
      this.order({ close: true });
    }));
  }

  private order(fields: object): void {
    (orders ??= startHolder()).write(`${JSON.stringify({ id: this.id, ...fields })}\n`);
  }
}

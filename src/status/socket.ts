// The agent's end of the status socket. Only its owner can use it.
import { chmodSync, linkSync, mkdirSync, renameSync, rmSync, statSync } from "node:fs";
import { once } from "node:events";
import net from "node:net";
import { Rival } from "../agent/preflight.js";
import type { Log } from "../log/log.js";
import { codeOf, messageOf } from "../util/errors.js";
import { Exit, Failure, socketIn, type Reply } from "./protocol.js";

/** The connection ends when the promise settles. `hungUp` is aborted if the client ends it first. */
export type Handler = (request: unknown, send: (answer: unknown) => void, hungUp: AbortSignal) => Promise<void>;

const LONGEST_REQUEST = 65_536;
const REQUEST_TIMEOUT_MS = 30_000;

/** An agent that is stopped or busy still counts: the kernel takes the connection for it. */
async function hasListener(path: string): Promise<boolean> {
  const socket = net.connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return codeOf(error) !== "ECONNREFUSED" && codeOf(error) !== "ENOENT";
  } finally {
    socket.destroy();
  }
}

function inodeOf(path: string): bigint | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
}

export class StatusSocket {
  private readonly path: string;
  private readonly clients = new Set<net.Socket>();
  private server: net.Server | undefined;
  private inode: bigint | undefined;

  constructor(
    private readonly directory: string,
    private readonly handler: Handler,
    private readonly log: Log,
  ) {
    this.path = socketIn(directory);
  }

  /** Rejects with a `Rival` if a live agent has the socket. */
  open(): Promise<void> {
    return this.listen(async (draft) => {
      for (;;) {
        try {
          linkSync(draft, this.path);
          return;
        } catch (error) {
          if (codeOf(error) !== "EEXIST") throw error;
        }
        if (await hasListener(this.path))
          throw new Rival(`Another holdfast is running on this host: it answers on ${this.path}.`);
        rmSync(this.path, { force: true });
      }
    });
  }

  /** For the holder of the lock. Two agents that start together can each take the other's socket for a dead one's. */
  async secure(): Promise<void> {
    if (inodeOf(this.path) !== this.inode) await this.listen((draft) => renameSync(draft, this.path));
  }

  close(): void {
    if (this.server && inodeOf(this.path) === this.inode) rmSync(this.path, { force: true });
    this.server?.close();
    this.server = undefined;
    for (const client of this.clients) client.destroy();
  }

  /** The socket gets its name only once it is private and listening. Nor can Node.js then remove a successor's. */
  private async listen(publish: (draft: string) => unknown): Promise<void> {
    const draft = socketIn(this.directory, `.new${process.pid}`);
    const server = net.createServer((client) => this.serve(client));
    this.server?.close();
    this.server = undefined;
    try {
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      rmSync(draft, { force: true });
      const umask = process.umask(0o177);
      server.listen(draft);
      process.umask(umask);
      await once(server, "listening");
      chmodSync(draft, 0o600);
      this.inode = inodeOf(draft);
      await publish(draft);
      rmSync(draft, { force: true });
    } catch (error) {
      server.close();
      if (codeOf(error) === undefined) throw error;
      const mend = "Run as root, or set RUNTIME_DIRECTORY to a folder that this user may write";
      throw new Failure(Exit.mistake, `Cannot open the status socket: ${messageOf(error)}. ${mend}.`);
    }
    this.server = server.on("error", (error) => this.log.warn(`The status socket lost a client: ${error.message}`));
  }

  private serve(client: net.Socket): void {
    const hungUp = new AbortController();
    this.clients.add(client);
    client.on("error", () => client.destroy());
    client.on("close", () => {
      this.clients.delete(client);
      hungUp.abort();
    });
    client.setTimeout(REQUEST_TIMEOUT_MS, () => client.destroy());
    let received = "";
    const take = (chunk: string): void => {
      received += chunk;
      const end = received.indexOf("\n");
      if (received.length > LONGEST_REQUEST) client.destroy();
      else if (end >= 0) {
        client.off("data", take).setTimeout(0).resume();
        void this.answer(client, received.slice(0, end), hungUp.signal);
      }
    };
    client.setEncoding("utf8").on("data", take);
  }

  private async answer(client: net.Socket, line: string, hungUp: AbortSignal): Promise<void> {
    // A client that does not read gets the latest answer once it does, and not each of those in between.
    let unsent: Reply | undefined;
    const flush = (): void => {
      if (unsent && client.writable) client.write(`${JSON.stringify(unsent)}\n`);
      unsent = undefined;
    };
    const send = (answer: unknown): void => {
      unsent = { answer };
      if (!client.writableNeedDrain) flush();
    };
    client.on("drain", flush);
    try {
      await this.handler(parse(line), send, hungUp);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      unsent = { error: error.message, exitCode: error.exitCode };
    }
    flush();
    client.end();
  }
}

function parse(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    throw new Failure(Exit.mistake, "The request is not JSON.");
  }
}

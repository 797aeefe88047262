// A listening Unix socket and its name in a folder. Only its owner can use it.
import { chmodSync, linkSync, mkdirSync, renameSync, rmSync, statSync } from "node:fs";
import { once } from "node:events";
import net from "node:net";
import type { Log } from "../util/log.js";
import { AgentConflict, codeOf, unlessSystemError } from "../util/errors.js";
import { socketIn } from "./protocol.js";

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

function inodeOf(path: string): string | undefined {
  const found = unlessSystemError(() => statSync(path, { bigint: true }));
  return found && `${found.dev}:${found.ino}`;
}

/** Its methods reject with the system's errors. Call one at a time. */
export class SocketFile {
  readonly path: string;
  private server: net.Server | undefined;
  private inode: string | undefined;

  constructor(
    private readonly directory: string,
    private readonly admit: (client: net.Socket) => void,
    private readonly log: Log,
  ) {
    this.path = socketIn(directory);
  }

  /** Whether the name leads to this listener. */
  get inPlace(): boolean {
    return this.server !== undefined && inodeOf(this.path) === this.inode;
  }

  /** Rejects with an `AgentConflict` if a live agent has the name. */
  async open(): Promise<void> {
    // First, since on a full disk the dead one's inode is the only one to be had.
    await this.clear();
    await this.listen(async (draft) => {
      for (;;) {
        try {
          linkSync(draft, this.path);
          return;
        } catch (error) {
          if (codeOf(error) !== "EEXIST") throw error;
        }
        await this.clear();
      }
    });
  }

  /** Takes the name, whoever has it. */
  seize(): Promise<void> {
    return this.listen((draft) => renameSync(draft, this.path));
  }

  /** The connections that it has accepted stay open. */
  close(): void {
    // If the file cannot be removed, the next agent takes the dead socket over.
    if (this.inPlace) unlessSystemError(() => rmSync(this.path, { force: true }));
    this.server?.close();
    this.server = undefined;
  }

  private async clear(): Promise<void> {
    if (inodeOf(this.path) !== undefined && (await hasListener(this.path)))
      throw new AgentConflict(`Another holdfast is running on this host: it answers on ${this.path}.`);
    rmSync(this.path, { force: true });
  }

  /** The socket gets its name only once it is private and listening. Nor can Node.js then remove a successor's. */
  private async listen(publish: (draft: string) => unknown): Promise<void> {
    const draft = socketIn(this.directory, `.new${process.pid}`);
    const server = net.createServer(this.admit);
    this.close();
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
      throw error;
    }
    this.server = server.on("error", (error) => this.log.debug(`The status socket lost a client: ${error.message}`));
  }
}

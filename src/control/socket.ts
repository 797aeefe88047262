// The agent's end of the status socket. Whatever happens to its folder or its clients, the agent goes on.
import { mkdirSync } from "node:fs";
import type { Socket } from "node:net";
import type { Log } from "../util/log.js";
import { AgentConflict, codeOf, messageOf, stackOf } from "../util/errors.js";
import { Connections, type Terms } from "./connections.js";
import { Exit, Failure, isPrivate, spareDirectoryOf, type Reply } from "./protocol.js";
import { SocketFile } from "./socket-file.js";

/** The connection ends when the promise settles. `hungUp` is aborted if the client ends it first. */
export type Handler = (request: unknown, send: (answer: unknown) => void, hungUp: AbortSignal) => Promise<void>;

const TERMS: Terms = { name: "The status socket", end: /\n/, longestRequest: 65_536, most: 4096 };
const CHECK_EVERY_MS = 500;
/** At the start these are the operator's to fix. Any other, such as a full disk, may pass. */
const MISTAKES: readonly unknown[] = ["EACCES", "EPERM", "ENOTDIR", "EEXIST", "ERR_FS_EISDIR"];

export class StatusSocket {
  private readonly clients: Connections;
  private readonly usual: SocketFile;
  private readonly spareDirectory: string | undefined;
  private readonly spare: SocketFile | undefined;
  /** Changes to the two sockets follow one another. */
  private changing: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private closed = false;
  private complaint: string | undefined;

  constructor(
    directory: string,
    private readonly handler: Handler,
    private readonly log: Log,
  ) {
    this.clients = new Connections(TERMS, (client, line, hungUp) => void this.answer(client, line, hungUp), log);
    const fileIn = (folder: string): SocketFile => new SocketFile(folder, (client) => this.clients.admit(client), log);
    this.usual = fileIn(directory);
    this.spareDirectory = spareDirectoryOf(directory);
    this.spare = this.spareDirectory === undefined ? undefined : fileIn(this.spareDirectory);
  }

  /** Rejects with an `AgentConflict` if a live agent has the socket. From then on it is put back whenever it is gone. */
  async open({ chosen = true } = {}): Promise<void> {
    try {
      await this.usual.open();
    } catch (error) {
      if (codeOf(error) === undefined) throw error;
      const fix = "Run as root, or set RUNTIME_DIRECTORY to a folder that this user may write";
      // Only root may make the default folder, and a container's user is seldom root.
      if (chosen && MISTAKES.includes(codeOf(error)))
        throw new Failure(Exit.mistake, `Cannot open the status socket: ${messageOf(error)}. ${fix}.`);
      await this.fallBack(error);
    }
    this.checkLater();
  }

  /** For the holder of the lock. Two agents that start together can each take the other's socket for a dead one's. */
  secure(): Promise<void> {
    return this.restore(() => this.usual.seize());
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
    this.usual.close();
    this.spare?.close();
    this.clients.close();
  }

  private checkLater(): void {
    const check = (): void => void this.restore(() => this.usual.open()).then(() => this.checkLater());
    if (!this.closed) this.timer = setTimeout(check, CHECK_EVERY_MS);
  }

  private restore(take: () => Promise<void>): Promise<void> {
    const attempt = async (): Promise<void> => {
      if (this.closed || this.usual.inPlace) return;
      try {
        await take();
        this.spare?.close();
        this.complaint = undefined;
        this.log.info(`The status socket is back at ${this.usual.path}`);
      } catch (error) {
        if (!(error instanceof AgentConflict)) await this.fallBack(error);
      }
    };
    return (this.changing = this.changing.then(attempt).then(() => {
      if (this.closed) this.close();
    }));
  }

  /** The commands look for the spare socket when nobody listens on the usual one. */
  private async fallBack(cause: unknown): Promise<void> {
    const outcome = await this.openSpare().then(
      (path) => `The commands reach the agent at ${path} meanwhile`,
      (error: unknown) => `The commands cannot reach the agent meanwhile: ${messageOf(error)}`,
    );
    const complaint = `Cannot open the status socket yet: ${messageOf(cause)}. ${outcome}`;
    if (complaint !== this.complaint) this.log.warn(complaint);
    this.complaint = complaint;
  }

  private async openSpare(): Promise<string> {
    const { spare, spareDirectory } = this;
    if (!spare || spareDirectory === undefined) throw new Error("the path of a spare socket would be too long");
    if (spare.inPlace) return spare.path;
    mkdirSync(spareDirectory, { recursive: true, mode: 0o700 });
    if (!isPrivate(spareDirectory)) throw new Error(`${spareDirectory} is not private to this user`);
    await spare.open();
    return spare.path;
  }

  private async answer(client: Socket, line: string, hungUp: AbortSignal): Promise<void> {
    // A client that does not read gets the latest answer once it does, and not each of those in between.
    let unsent: string | undefined;
    const flush = (): void => {
      if (unsent !== undefined) this.clients.write(client, unsent);
      unsent = undefined;
    };
    const reply = (message: Reply): void => {
      unsent = `${JSON.stringify(message)}\n`;
      if (!client.writableNeedDrain) flush();
    };
    client.on("drain", flush);
    try {
      await this.handler(parse(line), (answer) => reply({ answer }), hungUp);
    } catch (error) {
      const { message, exitCode } = error instanceof Failure ? error : this.unexpected(error);
      reply({ error: message, exitCode });
    }
    flush();
    client.destroySoon();
  }

  /** An answer changes nothing in the agent, so an error in one is no reason to start afresh. */
  private unexpected(error: unknown): Failure {
    this.log.error(`A request on the status socket met an unexpected error. ${stackOf(error)}`);
    return new Failure(Exit.unexpected, `The agent could not answer, and runs on: ${messageOf(error)}. See its log.`);
  }
}

function parse(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    throw new Failure(Exit.mistake, "The request is not JSON.");
  }
}

// A client sends one line of JSON, and gets one or more. The command may be newer than the agent that it asks.
import { lstatSync } from "node:fs";
import { join, resolve } from "node:path";
import type {
  Drops,
  FlowLine,
  PortStatus,
  PortWait,
  Status,
  SwitchRestart,
  Trace,
  TunnelPeer,
  UnpluggedPort,
} from "./shapes.js";
import { unlessSystemError } from "../util/errors.js";
import type { Request } from "./requests.js";

export const Exit = {
  good: 0,
  /** Not in sync, refused or timed out. */
  no: 1,
  mistake: 2,
  notRunning: 3,
  /** EX_SOFTWARE. Unlike `mistake`, systemd restarts the agent on it. */
  unexpected: 70,
} as const;

/** Ends a command with one message and no stack. */
export class Failure extends Error {
  constructor(
    readonly exitCode: number,
    message: string,
  ) {
    super(message);
  }
}

interface Answers {
  status: Status;
  ports: PortStatus[];
  flows: FlowLine[];
  trace: Trace;
  drops: Drops[];
  unplugged: UnpluggedPort[];
  tunnels: { localIp: string | null; peers: TunnelPeer[] };
  "watch-status": Status;
  resync: Status;
  "watch-port": PortWait;
  "watch-switch": SwitchRestart;
  "hold-switch": SwitchRestart;
}

export type AnswerTo<R extends Request> = Answers[R["ask"]];

export type Reply<T = unknown> = { readonly answer: T } | { readonly error: string; readonly exitCode: number };

/** The kernel's limit. Node.js would cut a longer path short without a word. */
const LONGEST_PATH = 107;
const SOCKET = "status.sock";

export function socketIn(directory: string, name = SOCKET): string {
  const path = join(directory, name);
  if (Buffer.byteLength(path) <= LONGEST_PATH) return path;
  throw new Failure(Exit.mistake, `${path} is too long for a socket. Set RUNTIME_DIRECTORY to a shorter path.`);
}

/**
 * Where the socket is while its own folder is full, read-only or gone. systemd's sandbox lets the agent write there,
 * and it is a file system of its own. Undefined if the path would be too long.
 */
export function spareDirectoryOf(directory: string): string | undefined {
  const spare = `/dev/shm/holdfast${resolve(directory).replaceAll("/", "-")}`;
  return Buffer.byteLength(join(spare, SOCKET)) <= LONGEST_PATH ? spare : undefined;
}

/** Anybody may make a folder in /dev/shm, and so pose as the agent. */
export function isPrivate(directory: string): boolean {
  const found = unlessSystemError(() => lstatSync(directory));
  return found?.isDirectory() === true && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0;
}

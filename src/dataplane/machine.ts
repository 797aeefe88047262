import { closeSync, existsSync, fchmodSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { networkInterfaces } from "node:os";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import { bytesOf, familyOf, parseIp, type Ip } from "../model/values.js";
import { codeOf, messageOf, Retryable, unlessSystemError } from "../util/errors.js";
import { runProgram } from "../util/program.js";

/** The bit of each Linux capability that a feature may need. */
const CAPABILITIES = {
  CAP_DAC_OVERRIDE: 1,
  CAP_KILL: 5,
  CAP_SETGID: 6,
  CAP_SETUID: 7,
  CAP_NET_BIND_SERVICE: 10,
  CAP_NET_ADMIN: 12,
  CAP_NET_RAW: 13,
} as const;
export type Capability = keyof typeof CAPABILITIES;

export interface Machine {
  hasAddress(ip: Ip): boolean;
  hasIpv6(): boolean;
  listensOn(port: number): boolean;
  /** Returns what the program has printed. Rejects with `ProgramError`. */
  run(command: readonly string[], input?: string): Promise<string>;
  isRoot(): boolean;
  /** Whether the programs of `run` have it. */
  hasCapability(name: Capability): boolean;
  exists(path: string): boolean;
  /** Returns nothing if the file cannot be read. */
  readFile(path: string): string | undefined;
  /** Replaces the file in one step, and makes its folder if need be. Throws a `Retryable` error. */
  writeFile(path: string, content: string, mode: number): void;
  /** Sends a request to a Unix socket, and reads until that hangs up. Resolves to nothing if nobody listens there. */
  ask(socket: string, request: string): Promise<string | undefined>;
}

const LISTENING = "0A";
const ASK_MS = 10_000;

const isRoot = (): boolean => process.geteuid?.() === 0;

function hasCapability(name: Capability): boolean {
  // Any other user's programs get only the ambient set.
  const pattern = isRoot() ? /^CapEff:\s*(\w+)/m : /^CapAmb:\s*(\w+)/m;
  const [, bits = "0"] = pattern.exec(readFileSync("/proc/self/status", "latin1")) ?? [];
  return ((BigInt(`0x${bits}`) >> BigInt(CAPABILITIES[name])) & 1n) === 1n;
}

function writeFile(path: string, content: string, mode: number): void {
  const draft = `${path}.new`;
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    // The folder may be another user's, who could have put a link there.
    rmSync(draft, { force: true });
    const file = openSync(draft, "wx", mode);
    try {
      fchmodSync(file, mode);
      writeFileSync(file, content);
    } finally {
      closeSync(file);
    }
    renameSync(draft, path);
  } catch (error) {
    throw codeOf(error) === undefined ? error : new Retryable(`cannot write ${path}: ${messageOf(error)}`);
  }
}

async function ask(path: string, request: string): Promise<string | undefined> {
  const socket = connect({ path, signal: AbortSignal.timeout(ASK_MS) });
  socket.write(request);
  try {
    return await text(socket);
  } catch (error) {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ECONNREFUSED") return undefined;
    throw new Retryable(`no answer from ${path}: ${messageOf(error)}`);
  }
}

/** A kernel without IPv6 lacks some of these files. */
function readNet(name: string): string {
  try {
    return readFileSync(`/proc/self/net/${name}`, "latin1");
  } catch (error) {
    if (codeOf(error) === "ENOENT") return "";
    throw error;
  }
}

/** Node.js leaves out the addresses of a device that has no carrier, and a pulled cable is no mistake. */
function isAssigned(ip: Ip): boolean {
  if (familyOf(ip) === 4) return readNet("fib_trie").replace(/\s+/g, " ").includes(`-- ${ip} /32 host LOCAL`);
  return readNet("if_inet6").includes(Buffer.from(bytesOf(ip)).toString("hex"));
}

/** The network namespace that this process is in. */
export const thisMachine: Machine = {
  hasAddress(ip) {
    const running = Object.values(networkInterfaces()).flatMap((addresses) => addresses ?? []);
    return running.some(({ address }) => parseIp(address) === ip) || isAssigned(ip);
  },

  hasIpv6: () => existsSync("/proc/self/net/if_inet6"),
  run: runProgram,
  isRoot,
  hasCapability,
  exists: existsSync,
  readFile: (path) => unlessSystemError(() => readFileSync(path, "utf8")),
  writeFile,
  ask,

  listensOn(port) {
    const suffix = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
    return (readNet("tcp") + readNet("tcp6")).split("\n").some((line) => {
      const [, local, , state] = line.trim().split(/\s+/);
      return state === LISTENING && local?.endsWith(suffix);
    });
  },
};

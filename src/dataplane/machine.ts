import { existsSync, readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { bytesOf, familyOf, parseIp, type Ip } from "../model/values.js";
import { codeOf } from "../util/errors.js";
import { runProgram } from "../util/program.js";

export interface Machine {
  hasAddress(ip: Ip): boolean;
  hasIpv6(): boolean;
  listensOn(port: number): boolean;
  /** Returns what the program has printed. Rejects with `ProgramError`. */
  run(command: readonly string[], input?: string): Promise<string>;
}

const LISTENING = "0A";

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

  listensOn(port) {
    const suffix = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
    return (readNet("tcp") + readNet("tcp6")).split("\n").some((line) => {
      const [, local, , state] = line.trim().split(/\s+/);
      return state === LISTENING && local?.endsWith(suffix);
    });
  },
};

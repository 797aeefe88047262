// Runs one of the host's programs to its end.
import { execa } from "execa";
import { Retryable } from "./errors.js";
import { spawnSafely } from "./spawn.js";

const TIMEOUT_MS = 30_000;
/** setpriv's exit code when it cannot find the program. */
const NOT_FOUND = 127;

export class ProgramError extends Retryable {
  constructor(
    message: string,
    /** `missing` and `forbidden` last until the operator installs the program or grants a capability. */
    readonly kind: "missing" | "forbidden" | "failed" = "failed",
  ) {
    super(message);
  }
}

/** The program dies with the agent, so it cannot write after the next agent has started. */
export async function runProgram(command: readonly string[], input?: string): Promise<string> {
  const [name = ""] = command;
  const options = { cwd: "/", env: { LC_ALL: "C" }, input: input ?? "", timeout: TIMEOUT_MS, cleanup: false };
  const { failed, exitCode, stdout, stderr, shortMessage } = await spawnSafely(
    () => execa("setpriv", ["--pdeathsig", "KILL", ...command], { ...options, killSignal: "SIGKILL", reject: false }),
    (reason) => new ProgramError(`cannot start ${name}: ${reason}`),
  );
  if (!failed) return stdout;
  if (exitCode === NOT_FOUND) throw new ProgramError(`${name} is not installed`, "missing");
  const reason = stderr.trim().replace(/\s+/g, " ") || (shortMessage ?? "");
  const forbidden = /permission denied|not permitted/i.test(reason);
  throw new ProgramError(`${name} failed: ${reason}`, forbidden ? "forbidden" : "failed");
}

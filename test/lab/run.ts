import { spawn } from "node:child_process";

export type Env = Record<string, string>;

export interface Outcome {
  /** Null if a signal ended the command. */
  exitCode: number | null;
  stdout: string;
  stderr: string;
}

/** Runs a command to its end, whatever its exit code. */
export function attempt([file, ...args]: readonly string[], env: Env = {}): Promise<Outcome> {
  return new Promise((resolve, reject) => {
    const child = spawn(file!, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
    let stdout = "";
    let stderr = "";
    child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));
    child.on("error", reject);
    child.on("close", (exitCode) => resolve({ exitCode, stdout: stdout.trimEnd(), stderr: stderr.trimEnd() }));
  });
}

/** Runs a command that must succeed, and returns its output. */
export async function run(command: readonly string[], env: Env = {}): Promise<string> {
  const { exitCode, stdout, stderr } = await attempt(command, env);
  if (exitCode === 0) return stdout;
  throw new Error(`${command.join(" ").slice(0, 400)} exited with ${exitCode}: ${(stderr || stdout).slice(-1500)}`);
}

/** Runs a shell script on the controller, stopping at the first error. */
export function sh(script: string): Promise<string> {
  return run(["sh", "-ec", script]);
}

export function words(text: string): string[] {
  return text.split(/\s+/).filter(Boolean);
}

import { existsSync } from "node:fs";
import { execa } from "execa";
import { Exit, Failure } from "../../control/protocol.js";

/** Whether this process may command a systemd. */
export function commandsSystemd(): boolean {
  return process.geteuid?.() === 0 && existsSync("/run/systemd/system");
}

/** Resolves to the output, or to why it failed. */
export async function trySystemctl(args: readonly string[]): Promise<string | Failure> {
  const result = await execa("systemctl", args, { reject: false });
  if (!result.failed) return result.stdout;
  const said = (result.stderr || (result.shortMessage ?? "")).replace(/\s*\n\s*/g, " ");
  return new Failure(Exit.no, `"systemctl ${args.join(" ")}" failed: ${said}`);
}

export async function systemctl(...args: string[]): Promise<string> {
  const outcome = await trySystemctl(args);
  if (outcome instanceof Failure) throw outcome;
  return outcome;
}

export async function propertiesOf<Name extends string>(unit: string, ...names: Name[]): Promise<Record<Name, string>> {
  const lines = (await systemctl("show", `--property=${names.join()}`, unit)).split("\n");
  const valueOf = (name: string): string =>
    lines.find((line) => line.startsWith(`${name}=`))?.slice(name.length + 1) ?? "";
  return Object.fromEntries(names.map((name) => [name, valueOf(name)])) as Record<Name, string>;
}

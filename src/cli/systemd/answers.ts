// What `check` and `plan` say in a unit's twin. The unit's holdfast may be another release than this one.
import * as z from "zod";
import { describeProblem } from "../../config/problem.js";
import { Exit, Failure } from "../../control/protocol.js";
import type { Plan } from "../../control/shapes.js";
import { runInTwin, type Outcome } from "./twin.js";
import { commandFor, type Unit } from "./units.js";

const text = z.string();
const checkReport = z.object({
  checks: z.array(z.object({ name: text, outcome: z.enum(["ok", "failed", "skipped"]) })),
  problems: z.array(
    z.object({
      check: text,
      severity: z.enum(["error", "warning"]),
      file: text.nullable(),
      line: z.number().nullable(),
      option: text.nullable(),
      message: text,
      mend: text,
    }),
  ),
  settings: z
    .object({
      ovsRunDirectory: text,
      log: z.object({ file: text.optional() }),
      tunnels: z.unknown().optional(),
      packetLog: z.object({ file: text.optional() }).optional(),
      bridges: z.object({
        integration: text,
        tunnel: text,
        mappings: z.record(text, text),
        controller: z.object({ port: z.number() }),
      }),
    })
    .nullable(),
});

const vlan = z.number().nullable();
const plan: z.ZodType<Plan> = z.object({
  found: z.enum(["holdfast", "other", "none"]),
  hold: text.nullable(),
  bridges: z.array(
    z.object({ name: text, kept: z.number(), add: z.array(text), remove: z.array(text), handAdded: z.array(text) }),
  ),
  ports: z.array(
    z.object({
      id: text,
      interface: text,
      action: z.enum(["keep", "wire", "retag", "unwire", "leave", "hold"]),
      localVlan: z.object({ before: vlan, after: vlan }),
      reason: text.nullable(),
    }),
  ),
  rows: z.array(
    z.object({
      action: z.enum(["add", "change", "remove"]),
      kind: z.enum(["bridge", "port", "qos", "queue", "meter", "manager"]),
      name: text,
      detail: text,
    }),
  ),
  notes: z.array(text),
});

export type Verdict = z.infer<typeof checkReport> & { readonly exitCode: number };

export function runHoldfast(unit: Unit, words: readonly string[]): Promise<Outcome> {
  const command = commandFor(unit, words);
  if (command) return runInTwin(unit, command);
  throw new Failure(Exit.mistake, `The ExecStart of ${unit.name} is not "holdfast run".`);
}

function parseJson(output: string): unknown {
  try {
    return JSON.parse(output);
  } catch {
    return undefined;
  }
}

/** Rejects with the command's own error, if it has no answer. */
export async function askTwin<T>(unit: Unit, words: readonly string[], shape: z.ZodType<T>): Promise<[T, number]> {
  const { exitCode, stdout, stderr } = await runHoldfast(unit, [...words, "--json"]);
  const json = parseJson(stdout);
  const answer = shape.safeParse(json);
  if (answer.success) return [answer.data, exitCode];
  const said = z.object({ error: text }).safeParse(json).data?.error ?? stderr.trim().split("\n")[0];
  throw new Failure(exitCode || Exit.no, `In ${unit.name}: ${said || "holdfast gave no answer"}`);
}

export function verdictOf(report: unknown, exitCode: number): Verdict {
  return { ...checkReport.parse(report), exitCode };
}

/** A unit that cannot run the check cannot run the agent, which counts as a failed check. */
export async function checkAs(unit: Unit, ...flags: string[]): Promise<Verdict> {
  try {
    return verdictOf(...(await askTwin(unit, ["check", ...flags], checkReport)));
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const problem = { check: "unit", severity: "error", file: null, line: null, option: null } as const;
    const problems = [{ ...problem, message: error.message.replace(/\.$/, ""), mend: "Correct that, and try again" }];
    return { checks: [{ name: "unit", outcome: "failed" }], problems, settings: null, exitCode: error.exitCode };
  }
}

export async function planAs(unit: Unit): Promise<Plan> {
  return (await askTwin(unit, ["plan"], plan))[0];
}

export function failedChecks({ checks }: Verdict): string[] {
  return checks.flatMap(({ name, outcome }) => (outcome === "failed" ? name : []));
}

export function describeFailure(verdict: Verdict): string {
  return `the check of the ${failedChecks(verdict).join(" and the ")} failed`;
}

export function describeProblems(problems: Verdict["problems"]): string[] {
  return problems.map(({ severity, file, line, option, message, mend }) => {
    const place = { file: file ?? undefined, line: line ?? undefined, option: option ?? undefined };
    return `${severity}: ${describeProblem({ severity, ...place, message, fix: mend })}`;
  });
}

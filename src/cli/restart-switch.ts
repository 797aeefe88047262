// Runs the operator's upgrade or restart of Open vSwitch while the agent keeps `flow-restore-wait` set. The agent
// removes the key when this command hangs up, and this command removes it when the agent does.
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { OvsdbSettings } from "../config/settings.js";
import { Exit, Failure } from "../control/protocol.js";
import type { SwitchRestart } from "../control/shapes.js";
import { abandonWait } from "../dataplane/restore-wait.js";
import { withOvsdb } from "../ovs/ovsdb/ovsdb.js";
import { pause } from "../util/backoff.js";
import { messageOf, orFailure } from "../util/errors.js";
import { agentClient } from "./ask.js";
import { duration, print, Progress, show, type Format } from "./terminal.js";

const SET_SECONDS = 30;
const FOR_GOOD_SECONDS = 14 * 86_400;
const REDIAL_MS = 1000;
const BY_HAND = "ovs-vsctl --no-wait remove Open_vSwitch . other_config flow-restore-wait";

type Command = readonly [string, ...string[]];

/** The agent's absence, or its refusal, as a value. */
function orAbsence<T>(answer: Promise<T>): Promise<T | Failure> {
  return answer.catch((error: unknown) => {
    if (error instanceof Failure) return error;
    throw error;
  });
}

/** Has the agent keep the key set until `over`, and calls `onSet` whenever it is. */
async function hold(ovsdb: OvsdbSettings, onSet: () => void, over: AbortSignal): Promise<void> {
  const hear = ({ waitIsSet }: SwitchRestart): boolean => {
    if (waitIsSet) onSet();
    return false;
  };
  for (;;) {
    await orAbsence(agentClient().follow({ ask: "hold-switch" }, FOR_GOOD_SECONDS, hear, { awaitAgent: false, over }));
    if (over.aborted) return;
    // The flows have gone with the agent, so a wait could only keep the switch from forwarding.
    await orFailure(withOvsdb(ovsdb, abandonWait));
    await pause(REDIAL_MS, over);
  }
}

/** Resolves to its exit code, or to the signal that ended it. */
async function runCommand([program, ...args]: Command, { json }: Format): Promise<number | string> {
  const child = spawn(program, args, { stdio: ["inherit", json ? process.stderr : "inherit", "inherit"] });
  // A terminal sends its SIGINT to the child too.
  const [ignore, pass] = [(): void => undefined, (): void => void child.kill()];
  process.on("SIGINT", ignore).on("SIGTERM", pass);
  try {
    const [code, signal] = (await once(child, "exit")) as [number | null, string];
    return code ?? signal;
  } catch (error) {
    throw new Failure(Exit.mistake, `Cannot run ${program}: ${messageOf(error)}.`);
  } finally {
    process.off("SIGINT", ignore).off("SIGTERM", pass);
  }
}

/** Undefined if the key was not set, and so the command has not run. */
async function runHolding(
  command: Command,
  ovsdb: OvsdbSettings,
  format: Format,
): Promise<number | string | undefined> {
  const [over, set] = [new AbortController(), new AbortController()];
  const holding = hold(ovsdb, () => set.abort(), over.signal);
  try {
    await Promise.race([holding, pause(SET_SECONDS * 1000, set.signal)]);
    return set.signal.aborted ? await runCommand(command, format) : undefined;
  } finally {
    over.abort();
    await holding;
  }
}

/** The agent's last answer, if it is still there. */
async function awaitSwitch(options: Format & { timeout: number }): Promise<SwitchRestart | undefined> {
  const progress = new Progress(options);
  const hear = ({ pending }: SwitchRestart): boolean => {
    if (pending !== null) progress.say(`Waiting: ${pending}`);
    return pending === null;
  };
  const followed = await orAbsence(
    agentClient().follow({ ask: "watch-switch" }, options.timeout, hear, { awaitAgent: false }),
  );
  progress.end();
  return followed instanceof Failure || followed.ending === "gone" ? undefined : followed.last;
}

type Verdict = readonly [outcome: string, exitCode: number, text: string];

function judge(before: SwitchRestart, after: SwitchRestart | undefined, took: string): Verdict {
  if (!after)
    return [
      "unfinished",
      Exit.notRunning,
      "The agent has stopped. A switch that has restarted has no flows until it is back.",
    ];
  if (after.pending !== null) return ["unfinished", Exit.no, `After ${took} the switch is not back: ${after.pending}.`];
  if (after.run !== before.run)
    return ["paused", Exit.no, "The agent restarted meanwhile, so traffic may have paused. The flows are in place."];
  if (after.uncovered > before.uncovered)
    return [
      "paused",
      Exit.no,
      "ovs-vswitchd resumed before it had its flows, so traffic has paused. They are back now.",
    ];
  if (after.covered === before.covered) return ["unchanged", Exit.good, "The command has not restarted ovs-vswitchd."];
  return [
    "done",
    Exit.good,
    `ovs-vswitchd has restarted, and had its flows back before it resumed. That took ${took}.`,
  ];
}

export async function restartSwitch(
  command: Command,
  options: Format & { dryRun?: boolean; timeout: number },
): Promise<number> {
  const end = ([outcome, code, message]: Verdict, more: object = {}): number => {
    const report = { outcome, message, commandExit: null, seconds: null, ...more };
    show(options, report, () => (code === Exit.good ? [message] : []));
    if (!options.json && code !== Exit.good) print([message], process.stderr);
    return code;
  };
  const refuse = (reason: string): number =>
    end(["refused", Exit.no, `Refused, and the command was not run: ${reason}.`]);

  const before = await agentClient().ask({ ask: "watch-switch" });
  if (before.refusal !== null) return refuse(before.refusal);
  if (options.dryRun)
    return end([
      "would",
      Exit.good,
      `This would set flow-restore-wait, and run ${command.join(" ")}. Nothing was changed.`,
    ]);

  const began = performance.now();
  const commandExit = await runHolding(command, before.ovsdb, options);
  if (commandExit === undefined) return refuse(`the agent has not set flow-restore-wait within ${SET_SECONDS} s`);
  const after = await awaitSwitch(options);
  const tookMs = performance.now() - began;
  const [outcome, code, text] = judge(before, after, duration(tookMs));
  const removal =
    outcome === "unfinished" &&
    (await orFailure(withOvsdb(before.ovsdb, (ovsdb) => abandonWait(ovsdb, { anybodys: true }))));
  const left =
    removal instanceof Error
      ? ` flow-restore-wait may still be set, since there is ${removal.message}. A running agent removes it, and so does "${BY_HAND}".`
      : "";
  const more = { commandExit, seconds: Math.round(tookMs) / 1000 };
  if (commandExit === 0) return end([outcome, code, text + left], more);
  const how = typeof commandExit === "number" ? `with exit code ${commandExit}` : `on ${commandExit}`;
  return end(["failed", Math.max(code, Exit.no), `${command[0]} has ended ${how}. ${text}${left}`], more);
}

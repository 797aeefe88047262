#!/usr/bin/env node
import { CommanderError } from "commander";
import { Exit, Failure } from "../control/protocol.js";
import { codeOf } from "../util/errors.js";
import { nextTurn } from "../util/turns.js";
import { refuseOldNode } from "./node-version.js";
import { createProgram, withCommand } from "./program.js";
import { print, show } from "./terminal.js";

const args = withCommand(process.argv.slice(2), process.argv[1]);

function explain(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? Exit.good : Exit.mistake;
  if (!(error instanceof Failure)) {
    console.error(error);
    return Exit.unexpected;
  }
  print([error.message], process.stderr);
  show({ json: args.includes("--json") }, { error: error.message }, () => []);
  return error.exitCode;
}

// Node.js remembers the first answer, so the libraries that ask later get one even if the directory is deleted by then.
try {
  process.cwd();
} catch {
  process.chdir("/");
}

let lostOutput: Error | undefined;
process.stdout.on("error", (error: Error) => {
  // A reader such as `head` may leave early.
  if (codeOf(error) !== "EPIPE") lostOutput ??= error;
});
// Standard error may be on a full disk, and then there is nowhere to say so.
process.stderr.on("error", () => undefined);

let exitCode: number = Exit.good;
try {
  refuseOldNode(process.versions.node);
  await createProgram((code) => (exitCode = code)).parseAsync(args, { from: "user" });
} catch (error) {
  exitCode = explain(error);
}
// A failed write is reported in a later turn.
await nextTurn();
// A broker that hangs must not keep a finished command alive, but a slow reader must get all of the output.
process.stdout.write("", () => {
  if (lostOutput) print([`Cannot write the output: ${lostOutput.message}`], process.stderr);
  process.exit(lostOutput && exitCode === Exit.good ? Exit.no : exitCode);
});

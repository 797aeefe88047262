#!/usr/bin/env node
import { CommanderError } from "commander";
import { Exit, Failure } from "../status/protocol.js";
import { codeOf } from "../util/errors.js";
import { createProgram, withCommand } from "./program.js";
import { print, show } from "./terminal.js";

const args = withCommand(process.argv.slice(2));

function explain(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? Exit.good : Exit.mistake;
  if (!(error instanceof Failure)) {
    console.error(error);
    return Exit.unforeseen;
  }
  print([error.message], process.stderr);
  show({ json: args.includes("--json") }, { error: error.message }, () => []);
  return error.exitCode;
}

// A reader such as `head` may leave early.
process.stdout.on("error", (error) => {
  if (codeOf(error) !== "EPIPE") throw error;
});

let exitCode: number = Exit.good;
try {
  await createProgram((code) => (exitCode = code)).parseAsync(args, { from: "user" });
} catch (error) {
  exitCode = explain(error);
}
// A broker that hangs must not keep a finished command alive, but a slow reader must get all of the output.
process.stdout.write("", () => process.exit(exitCode));

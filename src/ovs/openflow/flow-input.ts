// Flows reach ovs-ofctl through its standard input, so they need no disk. It takes any end of that input for the end
// of the flows, and would commit half a table. The functions here keep an input that is cut short from the switch.
import { closeSync, constants, openSync, readlinkSync } from "node:fs";
import type { Writable } from "node:stream";
import { codeOf, messageOf } from "../../util/errors.js";
import { mapInTurns, nextTurn } from "../../util/turns.js";
import { FlowRejected, SwitchError } from "./errors.js";

const LINES_PER_WRITE = 4096;
/** What would make two flows of one line, or cut one short. */
const NOT_ONE_FLOW = /[\n\r\0#]|^\s*$/;

export async function checkLines(lines: readonly string[]): Promise<void> {
  const bad = (await mapInTurns(lines, (line) => NOT_ONE_FLOW.test(line))).indexOf(true);
  if (bad >= 0) throw new FlowRejected("a flow is empty, or holds a line break or a comment", bad);
}

/** Ends the input after its last line. If a write fails, `kill` is called before the stream closes. */
export async function feed(input: Writable, lines: readonly string[], kill: () => void): Promise<void> {
  for (let first = 0; first < lines.length; first += LINES_PER_WRITE) {
    if (first > 0) await nextTurn();
    const written = await new Promise<boolean>((resolve) => {
      input.write(`${lines.slice(first, first + LINES_PER_WRITE).join("\n")}\n`, (error) => {
        if (error) kill();
        resolve(!error);
      });
    });
    if (!written) return;
  }
  input.end();
}

/**
 * Lends `use` a path to this directory that leads through our own descriptor in /proc, and so only while we live.
 *
 * ovs-ofctl connects to the bridge once its input has ended, and the kernel takes a dying process's descriptors out of
 * /proc before it closes any. So an ovs-ofctl whose input was ended by our death finds no bridge on this path.
 */
export async function whileWeLive<T>(directory: string, use: (path: string) => Promise<T>): Promise<T> {
  let pid: string, descriptor: number;
  try {
    // /proc may belong to an outer PID namespace, where `process.pid` is somebody else.
    pid = readlinkSync("/proc/self");
    descriptor = openSync(directory, constants.O_RDONLY | constants.O_DIRECTORY);
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    throw new SwitchError(`cannot reach the switch's sockets: ${messageOf(error)}`);
  }
  try {
    return await use(`/proc/${pid}/fd/${descriptor}`);
  } finally {
    closeSync(descriptor);
  }
}

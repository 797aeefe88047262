import { randomUUID } from "node:crypto";
import { closeSync, openSync, readlinkSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { nextTurn } from "../util/turns.js";
import { codeOf, messageOf } from "../util/errors.js";
import { FlowRejected, SwitchError } from "./errors.js";

const LINES_PER_WRITE = 4096;
/** What would make two flows of one line, or cut one short. */
const NOT_ONE_FLOW = /[\n\r\0#]|^\s*$/;

/**
 * Lends `use` the path of a complete file with these lines. From a pipe, ovs-ofctl would take our death for the end of
 * its input, and commit half a table.
 *
 * The file has no name. The path leads through our own descriptor in /proc, so it opens only while we live.
 */
export async function withFlowFile<T>(lines: readonly string[], use: (file: string) => Promise<T>): Promise<T> {
  const bad = lines.findIndex((line) => NOT_ONE_FLOW.test(line));
  if (bad >= 0) throw new FlowRejected("a flow is empty, or holds a line break or a comment", bad);

  const name = path.join(tmpdir(), `holdfast-flows-${randomUUID()}`);
  // /proc may belong to an outer PID namespace, where `process.pid` is somebody else.
  const pid = onDisk(() => readlinkSync("/proc/self"));
  const descriptor = onDisk(() => openSync(name, "wx", 0o600));
  try {
    onDisk(() => unlinkSync(name));
    for (let first = 0; first < lines.length; first += LINES_PER_WRITE) {
      if (first > 0) await nextTurn();
      onDisk(() => writeFileSync(descriptor, lines.slice(first, first + LINES_PER_WRITE).join("\n") + "\n"));
    }
    return await use(`/proc/${pid}/fd/${descriptor}`);
  } finally {
    closeSync(descriptor);
  }
}

function onDisk<T>(step: () => T): T {
  try {
    return step();
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    throw new SwitchError(`cannot write the flows for ovs-ofctl: ${messageOf(error)}`);
  }
}

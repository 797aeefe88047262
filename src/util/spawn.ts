import type { ChildProcess } from "node:child_process";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { messageOf } from "./errors.js";

/** Both ends of three streams and of the pipe that reports a failed exec, and some to spare. */
const DESCRIPTORS = 12;

function muffle(message: unknown): void {
  (message as { process: ChildProcess }).process.once("error", () => undefined);
}

/** Node.js leaks the pipes of a child if it runs out of descriptors halfway through starting it. */
function checkRoom(): void {
  const opened: number[] = [];
  try {
    while (opened.length < DESCRIPTORS) opened.push(openSync(devNull, "r"));
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/**
 * Wraps a call of execa. With no descriptor left, execa throws before it listens to the child, whose `error` event
 * would then end this process. Here that is an ordinary error, made by `fail`.
 */
export function spawnSafely<T>(spawn: () => T, fail: (reason: string) => Error): T {
  subscribe("child_process", muffle);
  try {
    checkRoom();
    return spawn();
  } catch (error) {
    throw fail(messageOf(error));
  } finally {
    unsubscribe("child_process", muffle);
  }
}

import { closeSync, constants, fstatSync, openSync, writeSync } from "node:fs";
import { messageOf } from "../util/errors.js";

/** Without O_NONBLOCK, a named pipe that nobody reads would stop the process. */
const FLAGS = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;

/** The log's file. It never throws: it warns once, and tries again with each line. */
export class LogFile {
  private descriptor: number | undefined;
  private failing = false;
  /** A full disk has cut the last line short. */
  private midLine = false;

  constructor(
    private readonly path: string,
    private readonly warn: (message: string) => void,
  ) {
    this.open();
  }

  append(line: string): void {
    try {
      // Nobody could read a file that has been deleted, and it would keep its disk full.
      if (this.descriptor !== undefined && fstatSync(this.descriptor).nlink === 0) this.close();
      const descriptor = this.descriptor ?? this.open();
      if (descriptor === undefined) return;
      const bytes = Buffer.from(`${this.midLine ? "\n" : ""}${line}`);
      this.midLine = writeSync(descriptor, bytes) < bytes.length;
      this.failing &&= this.midLine;
    } catch (error) {
      this.fail(`Cannot write to the log file: ${messageOf(error)}`);
    }
  }

  close(): void {
    const { descriptor } = this;
    this.descriptor = undefined;
    this.midLine = false;
    try {
      if (descriptor !== undefined) closeSync(descriptor);
    } catch {
      // A network file system reports a failed write only now. The descriptor is closed all the same.
    }
  }

  private open(): number | undefined {
    try {
      this.descriptor = openSync(this.path, FLAGS, 0o640);
    } catch (error) {
      this.fail(`Cannot open the log file, so logging to standard error only: ${messageOf(error)}`);
    }
    return this.descriptor;
  }

  private fail(message: string): void {
    if (this.failing) return;
    this.failing = true;
    this.warn(message);
  }
}

// Every line is written before the call returns, so the last words of a process that exits or is killed are kept.
import { closeSync, fstatSync, openSync, writeSync } from "node:fs";
import { Writable } from "node:stream";
import winston from "winston";
import { messageOf } from "../util/errors.js";
import { oneLine } from "../util/one-line.js";
import type { Log } from "./log.js";

export interface LogOptions {
  readonly debug: boolean;
  readonly json: boolean;
  readonly file?: string;
}

export interface ManagedLog extends Log {
  /** Takes the new level and format, and opens the file again, as is needed after logrotate has moved it. */
  reconfigure(options: LogOptions): void;
  close(): void;
}

interface Entry {
  readonly level: keyof Log;
  readonly message: string;
}

/** The levels of syslog, which the journal takes from a `<N>` at the start of a line. */
const PRIORITIES = { error: 3, warn: 4, info: 6, debug: 7 };

export function createLog(initial: LogOptions): ManagedLog {
  const journal = stderrIsJournal();
  let options = initial;
  let file: number | undefined;

  function write({ level, message }: Entry): void {
    const time = new Date().toISOString();
    const line = oneLine(
      options.json ? JSON.stringify({ time, level, message }) : `${time} ${level.toUpperCase()} ${message}`,
    );
    process.stderr.write(journal ? `<${PRIORITIES[level]}>${options.json ? line : oneLine(message)}\n` : `${line}\n`);
    if (file !== undefined) append(file, line);
  }

  // A full disk or a missing folder is no reason to stop wiring ports.
  let failing = false;
  function append(descriptor: number, line: string): void {
    try {
      writeSync(descriptor, `${line}\n`);
      failing = false;
    } catch (error) {
      if (failing) return;
      failing = true;
      write({ level: "warn", message: `Cannot write to the log file: ${messageOf(error)}` });
    }
  }

  function closeFile(): void {
    if (file !== undefined) closeSync(file);
    file = undefined;
  }

  function reconfigure(next: LogOptions): void {
    options = next;
    closeFile();
    try {
      if (next.file !== undefined) file = openSync(next.file, "a", 0o640);
    } catch (error) {
      write({
        level: "warn",
        message: `Cannot open the log file, so logging to standard error only: ${messageOf(error)}`,
      });
    }
  }

  const stream = new Writable({
    objectMode: true,
    write(entry: Entry, _encoding, done): void {
      write(entry);
      done();
    },
  });
  const logger = winston.createLogger({
    levels: PRIORITIES,
    level: "debug",
    format: winston.format((entry) => entry)(),
    // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- winston types it as an interface
    transports: new winston.transports.Stream({ stream }),
  });
  // Nor is a reader of standard error that went away.
  process.stderr.off("error", ignore).on("error", ignore);
  reconfigure(initial);

  return {
    debug: (message) => {
      if (options.debug) logger.log({ level: "debug", message });
    },
    info: (message) => void logger.log({ level: "info", message }),
    warn: (message) => void logger.log({ level: "warn", message }),
    error: (message) => void logger.log({ level: "error", message }),
    reconfigure,
    close: closeFile,
  };
}

function ignore(): void {
  // There is nowhere left to report it.
}

/** The variable alone proves nothing: a child inherits it even when its standard error goes elsewhere. */
function stderrIsJournal(): boolean {
  const { dev, ino } = fstatSync(2, { bigint: true });
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

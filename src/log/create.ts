// Every line is written before the call returns, so the last words of a process that exits or is killed are kept.
// But no full disk, missing folder or stalled reader may stop the wiring of ports: then lines are dropped.
import { fstatSync } from "node:fs";
import { Writable } from "node:stream";
import winston from "winston";
import { timeStamp } from "../util/clock.js";
import { oneLine } from "../util/one-line.js";
import { LogFile } from "./file.js";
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
/** How much may wait in memory for a reader of standard error that has stalled. */
const MOST_UNREAD = 2 ** 20;

export function createLog(initial: LogOptions): ManagedLog {
  const journal = stderrIsJournal();
  let options = initial;
  let file: LogFile | undefined;
  let dropped = 0;
  const warn = (message: string): void => write({ level: "warn", message });

  function write({ level, message }: Entry): void {
    const time = new Date(timeStamp()).toISOString();
    const line = oneLine(
      options.json ? JSON.stringify({ time, level, message }) : `${time} ${level.toUpperCase()} ${message}`,
    );
    toStderr(journal ? `<${PRIORITIES[level]}>${options.json ? line : oneLine(message)}` : line);
    file?.append(line);
  }

  function toStderr(line: string): void {
    if (process.stderr.writableLength < MOST_UNREAD) process.stderr.write(`${line}\n`);
    else if (dropped++ === 0) process.stderr.once("drain", tellDropped);
  }

  function tellDropped(): void {
    const lines = dropped;
    dropped = 0;
    warn(`Standard error was not being read, and has lost ${lines} lines`);
  }

  function close(): void {
    file?.close();
    file = undefined;
  }

  function reconfigure(next: LogOptions): void {
    options = next;
    close();
    if (next.file !== undefined) file = new LogFile(next.file, warn);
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
  process.stderr.off("error", ignore).on("error", ignore);
  unblockTerminal();
  reconfigure(initial);

  return {
    debug: (message) => {
      if (options.debug) logger.log({ level: "debug", message });
    },
    info: (message) => void logger.log({ level: "info", message }),
    warn: (message) => void logger.log({ level: "warn", message }),
    error: (message) => void logger.log({ level: "error", message }),
    reconfigure,
    close,
  };
}

function ignore(): void {
  // There is nowhere left to report it.
}

/** Node.js queues what a pipe does not take, but waits for a terminal, which Ctrl-S stops. It has no public switch. */
function unblockTerminal(): void {
  const stream = process.stderr as { isTTY: boolean; _handle?: { setBlocking?: (blocking: boolean) => void } };
  if (stream.isTTY) stream._handle?.setBlocking?.(false);
}

/** The variable alone proves nothing: a child inherits it even when its standard error goes elsewhere. */
function stderrIsJournal(): boolean {
  const { dev, ino } = fstatSync(2, { bigint: true });
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

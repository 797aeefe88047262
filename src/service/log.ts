// Every line is written before the call returns, so the last words of a process that exits or is killed are kept.
// But no full disk, missing folder or stalled reader may stop the wiring of ports: then lines are dropped.
import { fstatSync } from "node:fs";
import { Writable } from "node:stream";
import winston from "winston";
import type { LogSettings } from "../config/settings.js";
import { timeStamp } from "../util/clock.js";
import type { Log } from "../util/log.js";
import { oneLine } from "../util/one-line.js";
import { LogFile } from "./log-file.js";
import { Syslog } from "./syslog.js";

export interface ManagedLog extends Log {
  /** Takes the new level and format, and opens the file again, as is needed after logrotate has moved it. */
  reconfigure(settings: LogSettings): void;
  close(): void;
}

/** The levels of syslog, which the journal takes from a `<N>` at the start of a line. */
const PRIORITIES: Readonly<Record<string, number>> = { error: 3, warn: 4, info: 6, debug: 7 };
/** How much may wait in memory for a reader of standard error that has stalled. */
const MOST_UNREAD = 2 ** 20;

const { format } = winston;
const stamp = format.timestamp({ format: () => new Date(timeStamp()).toISOString() });

/** The journal has its own time and level. */
function lineFormat(json: boolean, forJournal: boolean): winston.Logform.Format {
  return format.printf(({ timestamp: time, level, message, ...event }) => {
    const head = forJournal ? "" : `${String(time)} ${level.toUpperCase()} `;
    const line = oneLine(json ? JSON.stringify({ time, level, message, ...event }) : head + String(message));
    return forJournal ? `<${PRIORITIES[level] ?? ""}>${line}` : line;
  });
}

/** winston's own transports for files and the console buffer without a bound, and lose lines at an exit. */
function transportTo(write: (line: string) => void, lines: winston.Logform.Format): winston.transport {
  const stream = new Writable({
    decodeStrings: false,
    write(line: string, _encoding, done): void {
      write(line);
      done();
    },
  });
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- winston types it as an interface
  return new winston.transports.Stream({ stream, format: lines, eol: "\n" });
}

export function createLog(initial: LogSettings): ManagedLog {
  const logger = winston.createLogger();
  let file: LogFile | undefined;
  let syslog: Syslog | undefined;
  let dropped = 0;

  function toStderr(line: string): void {
    if (process.stderr.writableLength < MOST_UNREAD) process.stderr.write(line);
    else if (dropped++ === 0) process.stderr.once("drain", tellDropped);
  }

  function tellDropped(): void {
    const lines = dropped;
    dropped = 0;
    log.warn(`Standard error was not being read, and has lost ${lines} lines`);
  }

  function close(): void {
    file?.close();
    syslog?.close();
    file = syslog = undefined;
  }

  /** The journal hears syslog too, so only an error, which may be the last word, is said on both. */
  function toJournal(line: string): void {
    if (!syslog?.append(line) || line.startsWith(`<${PRIORITIES.error ?? ""}>`)) toStderr(line);
  }

  function reconfigure({ debug, json, file: path, syslogFacility }: LogSettings): void {
    close();
    if (syslogFacility !== undefined) syslog = new Syslog(syslogFacility, log.warn);
    const transports = [
      ...(stderrIsJournal()
        ? [transportTo(toJournal, lineFormat(json, true))]
        : [
            transportTo(toStderr, lineFormat(json, false)),
            transportTo((line) => syslog?.append(line), lineFormat(json, true)),
          ]),
      transportTo((line) => file?.append(line), lineFormat(json, false)),
    ];
    logger.configure({ levels: PRIORITIES, level: debug ? "debug" : "info", format: stamp, transports });
    if (path !== undefined) file = new LogFile(path, log.warn);
  }

  const at =
    (level: keyof Log): Log[typeof level] =>
    (message, event) => {
      if (logger.isLevelEnabled(level)) logger.log({ level, message, ...event });
    };
  const log = { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error"), reconfigure, close };
  process.stderr.off("error", ignore).on("error", ignore);
  unblockTerminal();
  reconfigure(initial);
  return log;
}

function ignore(): void {
  // There is nowhere left to report it.
}

/** Node.js queues what a pipe does not take, but waits for a terminal, which Ctrl-S stops. It has no public switch. */
function unblockTerminal(): void {
  const stream = process.stderr as { isTTY: boolean; _handle?: { setBlocking?: (blocking: boolean) => void } };
  if (stream.isTTY) stream._handle?.setBlocking?.(false);
}

/** The variable alone proves nothing, because a child inherits it even when its standard error goes elsewhere. */
function stderrIsJournal(): boolean {
  const { dev, ino } = fstatSync(2, { bigint: true });
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

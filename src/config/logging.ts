// What oslo.log's options say of syslog, and of Python's own logging configuration.
import { readFileSync } from "node:fs";
import { codeOf } from "../util/errors.js";

/** At their numbers in RFC 5424. Python has no name for 12 to 15. */
const FACILITIES = [
  ..."kern user mail daemon auth syslog lpr news uucp cron authpriv ftp".split(" "),
  ...Array<undefined>(4),
  ...Array.from({ length: 8 }, (_, n) => `local${n}`),
];

export function facilityOf(name: string): number | undefined {
  const number = FACILITIES.indexOf(name.toLowerCase().replace(/^log_/, ""));
  return number < 0 ? undefined : number;
}

/** Whether a `log_config_append` file has no handler but the standard streams, as a container's usually has. */
export function logsOnlyToStreams(path: string): boolean {
  try {
    const classes = readFileSync(path, "utf8")
      .split(/^\[/m)
      .filter((section) => section.startsWith("handler_"))
      .map((section) => /^class\s*[=:]\s*(\S+)/m.exec(section)?.[1] ?? "");
    return classes.length > 0 && classes.every((name) => /(^|\.)(Stream|Null|Color)Handler$/.test(name));
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    return false;
  }
}

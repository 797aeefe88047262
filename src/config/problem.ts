import { oneLine } from "../util/one-line.js";

/** Where a value was given. `file` may also name an environment variable or the command line, which have no lines. */
export interface Place {
  readonly file?: string;
  readonly line?: number;
}

export interface Problem extends Place {
  readonly severity: "error" | "warning";
  /** Such as `[ovs] local_ip`. */
  readonly option?: string;
  readonly message: string;
  /** What to do about it, as a sentence without its full stop. */
  readonly fix: string;
}

/** One line, which starts with `FILE:LINE` as a compiler's does. The caller says how grave it is. */
export function describeProblem({ file, line, option, message, fix }: Problem): string {
  const place = line === undefined ? file : `${file ?? ""}:${line}`;
  return oneLine(`${[place, option, message].filter((part) => part !== undefined).join(": ")}. ${fix}.`);
}

/** A value that cannot be used. Neither text may hold any part of a value that could be a secret. */
export class BadValue extends Error {
  constructor(
    message: string,
    readonly fix: string,
    /** The one item of a list that is at fault. */
    readonly item?: string,
  ) {
    super(message);
  }
}

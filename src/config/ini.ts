// oslo.config's file grammar. Whatever that library reads, this reads alike. Of what it rejects, this accepts a
// byte-order mark, a comment after a section's name, and an indented line that has no value to continue.
import type { Problem } from "./problem.js";

export interface Assignment {
  /** `DEFAULT`, or in lower case. */
  readonly section: string;
  readonly sectionLine: number;
  readonly name: string;
  /** Continuation lines are joined with a newline. */
  readonly text: string;
  readonly file: string;
  readonly line: number;
}

export interface IniFile {
  readonly assignments: readonly Assignment[];
  readonly problems: readonly Problem[];
}

export function sectionName(written: string): string {
  return written === "DEFAULT" ? written : written.toLowerCase();
}

export function unquote(text: string): string {
  return /^["']/.test(text) && text.endsWith(text.charAt(0)) ? text.slice(1, -1) : text;
}

/** A bad line is never quoted: it may be half of a password. */
export function parseIni(content: string, file: string): IniFile {
  const assignments: (Assignment & { text: string })[] = [];
  const problems: Problem[] = [];
  let section: { name: string; line: number } | undefined;
  let open: { assignment: { text: string }; indent: number } | undefined;

  function reject(line: number, message: string, fix: string): void {
    problems.push({ severity: "error", file, line, message, fix });
  }

  if (content.includes("\0")) {
    reject(1, "this is not UTF-8 text", "Save the file as UTF-8");
    return { assignments, problems };
  }

  const lines = content.replace(/^\uFEFF/, "").split(/\r\n|\r|\n/);
  for (const [index, written] of lines.entries()) {
    const line = index + 1;
    const text = written.trim();
    const indent = written.search(/[^ \t]/);
    if (text !== "" && open && indent > open.indent) {
      open.assignment.text += `\n${text}`;
      continue;
    }
    open = undefined;
    if (text === "" || /^[#;]/.test(text)) continue;

    if (text.startsWith("[")) {
      const name = text.endsWith("]") ? text.slice(1, -1) : /^\[([^\]]*)\]\s*[#;]/.exec(text)?.[1];
      if (!name) reject(line, "this section header is incomplete", "Write it as [name]");
      section = { name: sectionName(name ?? ""), line };
      continue;
    }

    const sign = text.search(/[=:]/);
    if (sign < 1) {
      reject(line, "this line is no option, section or comment", "Write it as name = value, or start it with #");
    } else if (!section) {
      reject(line, "this option comes before any section", "Put a header such as [DEFAULT] above it");
    } else {
      const name = text.slice(0, sign).trim();
      const value = unquote(text.slice(sign + 1).trim());
      const assignment = { section: section.name, sectionLine: section.line, name, text: value, file, line };
      assignments.push(assignment);
      open = { assignment, indent };
    }
  }
  return { assignments, problems };
}

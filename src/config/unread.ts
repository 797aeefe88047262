// Lines that have no effect although somebody surely meant them to. The files are shared with the server and with
// other agents, so an unknown option is suspect only in the agent's own sections, or when it resembles a known one.
import type { Values } from "./values.js";
import type { Assignment } from "./ini.js";
import { logsOnlyToStreams } from "./logging.js";
import { CORE_OPTIONS, type OptionTable, splitOption, UNSUPPORTED } from "./options.js";
import type { Problem } from "./problem.js";

const OWN_SECTIONS = ["ovs", "agent", "securitygroup", "holdfast"];
const SHARED_SECTIONS = ["DEFAULT", "oslo_messaging_rabbit"];
const HEEDED = UNSUPPORTED.filter(({ treatment }) => treatment !== "ignored");

/** Whether the Python agent has an option of this name. */
export function isKnown(option: string, supported: OptionTable = CORE_OPTIONS): boolean {
  const isAlias = (): boolean => Object.values(supported).some(({ aliases }) => aliases.includes(option));
  return option in supported || isAlias() || UNSUPPORTED.some(({ options }) => options.includes(option));
}

/** The section and the name of each option that changes what holdfast does or says. */
function effective(supported: OptionTable): [section: string, name: string][] {
  return [...Object.keys(supported), ...HEEDED.flatMap(({ options }) => options)].map(splitOption);
}

/** Options that ask for something that holdfast does not do. */
export function unsupportedOptions(values: Values): Problem[] {
  return HEEDED.flatMap(({ treatment, why, options }) =>
    options.flatMap((option): Problem[] => {
      const { text = "", file, line } = values.written(option) ?? {};
      if (/^(|false|0|off|no)(\s+[#;].*)?$/is.test(text)) return [];
      // holdfast logs to standard error anyway.
      if (option.startsWith("[DEFAULT] log_config") && logsOnlyToStreams(text)) return [];
      const at = { option, file, line };
      return treatment === "refused"
        ? [{ ...at, severity: "error", message: why, fix: "Remove the option, or keep the Python agent on this host" }]
        : [{ ...at, severity: "warning", message: `ignored: ${why}`, fix: "Remove the option" }];
    }),
  );
}

export function unreadLines(assignments: readonly Assignment[], supported: OptionTable): Problem[] {
  return assignments.flatMap((assignment) => [
    ...swallowed(assignment, supported),
    ...misplaced(assignment, supported),
  ]);
}

function swallowed({ text, file, line }: Assignment, supported: OptionTable): Problem[] {
  return text.split("\n").flatMap((continuation, offset) => {
    const name = /^(\w+)\s*=/.exec(continuation)?.[1] ?? /^\[\w+\]$/.exec(continuation)?.[0];
    if (offset === 0 || !effective(supported).some(([section, known]) => name === known || name === `[${section}]`))
      return [];
    const message = `${name ?? ""} is indented, so it is read as part of the value on line ${line}`;
    return [{ severity: "warning", file, line: line + offset, message, fix: "Remove the indent" }];
  });
}

function misplaced({ section, sectionLine, name, file, line }: Assignment, supported: OptionTable): Problem[] {
  const option = `[${section}] ${name}`;
  // A stray piece of a password is not to be quoted as a name.
  if (isKnown(option, supported) || !/^[a-z][\w. -]{0,80}$/i.test(name)) return [];
  const warning = (message: string, fix: string): Problem[] => [
    { severity: "warning", option, file, line, message, fix },
  ];
  const isOwn = OWN_SECTIONS.includes(section);
  const isRead = isOwn || SHARED_SECTIONS.includes(section);

  const homes = effective(supported)
    .filter(([, known]) => known === name)
    .map(([home]) => home);
  if (!isRead) {
    const meant = homes.find((home) => resembles(section, home));
    if (meant === undefined) return [];
    return warning(
      `ignored, because nothing reads the section on line ${sectionLine}`,
      `Write its header as [${meant}]`,
    );
  }
  // The server has ssl_* options of its own, and other agents keep their bridge in DEFAULT.
  const home = homes.find((home) => `[${home}] ${name}` in supported || isOwn);
  if (home !== undefined && (isOwn || !/^(ssl_|hostname$)/.test(name))) {
    return warning("ignored in this section", `Move it to [${home}]`);
  }
  const meant = effective(supported).find(([home, known]) => home === section && resembles(name, known))?.[1];
  if (meant !== undefined) {
    // The server ignores the same slip. A correction here alone would part the two.
    const where = section === "oslo_messaging_rabbit" ? ", but only if the server has it too: the two must match" : "";
    return warning("no such option, so it is ignored", `If you meant ${meant}, write that${where}`);
  }
  return isOwn ? warning("no such option, so it is ignored", "Check its spelling, or remove it") : [];
}

/** Equal but for case, hyphens and a slip or two of the fingers. */
function resembles(written: string, known: string): boolean {
  const plain = written.trim().toLowerCase().replace(/[- ]/g, "_");
  return withinEdits(plain, known.toLowerCase(), known.length > 8 ? 2 : 1);
}

function withinEdits(a: string, b: string, edits: number): boolean {
  if (a === b) return true;
  if (edits === 0 || Math.abs(a.length - b.length) > edits) return false;
  let same = 0;
  while (a[same] === b[same]) same++;
  const skipping = (inA: number, inB: number): boolean =>
    withinEdits(a.slice(same + inA), b.slice(same + inB), edits - 1);
  const swapped = a[same] === b[same + 1] && a[same + 1] === b[same];
  return skipping(1, 1) || skipping(1, 0) || skipping(0, 1) || (swapped && skipping(2, 2));
}

// tools/manual.ts (man | bash): prints the man page or the shell completion, both from the commands' own help.
import type { Command, Option } from "commander";
import { createProgram } from "../src/cli/program.js";

const program = createProgram(() => undefined);
const optionsOf = (command: Command): Option[] => command.createHelp().visibleOptions(command);

function roff(text: string): string {
  return text.replaceAll("\\", "\\e").replaceAll("-", "\\-").replace(/^[.']/gm, "\\&$&");
}

/** The lines that --help prints under one heading. */
function helpSection(command: Command, heading: RegExp): string[] {
  let help = "";
  command.configureOutput({ writeOut: (text) => void (help += text) }).outputHelp();
  const [, ...lines] = (help.split("\n\n").find((section) => heading.test(section)) ?? "").trim().split("\n");
  return lines.map((line) => line.trim());
}

function manPage(): string[] {
  const item = (term: string, text: string): string[] => [".TP", `\\fB${roff(term)}\\fR`, roff(text)];
  const describe = (command: Command): string[] => {
    const help = command.createHelp();
    return [
      `.SS ${roff(`holdfast ${command.name()} ${command.usage()}`)}`,
      roff(`${command.description().replace(/^./, (letter) => letter.toUpperCase())}.`),
      ...command.registeredArguments.flatMap((argument) => item(argument.name(), argument.description)),
      ...optionsOf(command).flatMap((option) =>
        option.long === "--help" ? [] : item(option.flags, help.optionDescription(option)),
      ),
    ];
  };
  return [
    `.TH HOLDFAST 1 "" "holdfast ${program.version() ?? ""}"`,
    ".SH NAME",
    `holdfast \\- ${roff(program.description())}`,
    ".SH SYNOPSIS",
    "\\fBholdfast\\fR \\fIcommand\\fR [\\fIoptions\\fR]",
    ".SH COMMANDS",
    ...program.commands.flatMap(describe),
    ".SH EXIT STATUS",
    ...helpSection(program, /^Exit codes/).flatMap((line) => item(line.charAt(0), line.slice(1).trim())),
    ".SH SEE ALSO",
    "The manual is in \\fI/usr/share/doc/holdfast\\fR.",
  ];
}

function completion(): string[] {
  const flagsOf = (command: Command): string[] => optionsOf(command).flatMap(({ long }) => long ?? []);
  const first = [...program.commands.map((command) => command.name()), ...flagsOf(program)];
  return [
    "# bash completion for holdfast",
    "_holdfast() {",
    "  local words word=${COMP_WORDS[COMP_CWORD]}",
    '  case "$COMP_CWORD ${COMP_WORDS[1]} $word" in',
    `    "1 "*) words="${first.join(" ")}" ;;`,
    ...program.commands.map((command) => `    *" ${command.name()} -"*) words="${flagsOf(command).join(" ")}" ;;`),
    "  esac",
    '  mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word")',
    "}",
    "complete -o default -F _holdfast holdfast",
  ];
}

const make = { man: manPage, bash: completion }[process.argv[2] ?? ""];
if (!make) throw new Error("Usage: tools/manual.ts (man | bash)");
console.log(make().join("\n"));

// Makes docs/options.md from the tables of options: npx tsx test/unit/config/options-page.ts
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { splitOption, supportedOptions, UNSUPPORTED } from "../../../src/config/options.js";
import { FEATURES } from "../../../src/features/index.js";

export const SUPPORTED = supportedOptions(FEATURES);
export const PAGE = new URL("../../../docs/options.md", import.meta.url);

const code = (text: string) => (text === "" ? "" : `\`${text}\``);
const table = (head: string[], rows: string[][]) =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
const sectionsOf = (options: readonly string[]) => [...new Set(options.map((option) => splitOption(option)[0]))];

/** A row keeps its place on the page, beside related options that another table declares. A new one goes last. */
function placeOf(option: string): number {
  const [section, name] = splitOption(option);
  const page = readFileSync(PAGE, "utf8");
  const place = page.indexOf(`\n| ${code(name)} `, page.indexOf(`### [${section}]`));
  return place < 0 ? page.length : place;
}

function supported(section: string) {
  const rows = Object.entries(SUPPORTED)
    .filter(([option]) => splitOption(option)[0] === section)
    .sort(([a], [b]) => placeOf(a) - placeOf(b))
    .map(([option, { default: byDefault, meaning, aliases }]) => [
      code(splitOption(option)[1]),
      code(byDefault),
      [meaning, ...aliases.map((alias) => `Older name: ${code(alias.replace(`[${section}] `, ""))}`)].join(". "),
    ]);
  return `### [${section}]\n\n${table(["Option", "Default", "Meaning"], rows)}`;
}

function unsupported(wanted: string) {
  const names = (options: readonly string[], section: string) =>
    options.map(splitOption).flatMap(([home, name]) => (home === section ? [code(name)] : []));
  const rows = UNSUPPORTED.filter(({ treatment }) => treatment === wanted).map(({ options, why }) => [
    sectionsOf(options)
      .map((section) => `**[${section}]** ${names(options, section).join(", ")}`)
      .join("; "),
    why,
  ]);
  return table(["Options", "Why"], rows);
}

export function optionsPage() {
  return `${[
    "# Options",
    "<!-- Made from src/config/options.ts by: npx tsx test/unit/config/options-page.ts -->",
    "Every option of the Python agent, and what holdfast does with it. [Configuration](configuration.md) has the grammar.\n" +
      "Options of the server and of other agents may share the files, and are passed over.",
    "## Refused",
    "Turning one of these on ends the start with exit status 2, before the switch is touched. So does a `firewall_driver`\n" +
      "other than `openvswitch` or `noop`, and any of `extensions` that the table below does not name.",
    unsupported("refused"),
    "## Supported",
    ...sectionsOf(Object.keys(SUPPORTED)).map(supported),
    "## Ignored with a warning",
    unsupported("warned"),
    "## Ignored",
    unsupported("ignored"),
  ].join("\n\n")}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) writeFileSync(PAGE, optionsPage());

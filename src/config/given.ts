// What the operator wrote for an option: oslo.config's precedence and its `$name` substitution.
import { hostname } from "node:os";
import { type IniFile, sectionName } from "./ini.js";
import { type OptionTable, splitOption } from "./options.js";
import { BadValue, type Place } from "./problem.js";
import { boolean } from "./types.js";

export interface Written extends Place {
  readonly text: string;
}

export type Environment = Readonly<Record<string, string | undefined>>;

const REFERENCE = /\$(?:\$|([_a-z][._a-z0-9]*)|\{([_a-z][._a-z0-9]*)\})/gi;
const LONGEST_VALUE = 1 << 20;
/** Defaults that are not in the table, for values that refer to them. */
const IMPLIED = new Map([
  ["[DEFAULT] host", hostname()],
  ["[DEFAULT] state_path", "/var/lib/neutron"],
]);

export class Given {
  /** The last file first. */
  private readonly files: readonly ReadonlyMap<string, Written>[];

  constructor(
    readonly options: OptionTable,
    files: readonly IniFile[],
    private readonly env: Environment,
    private readonly overrides: Readonly<Record<string, string>>,
  ) {
    this.files = files
      .map(({ assignments }) => new Map(assignments.map((found) => [`[${found.section}] ${found.name}`, found])))
      .reverse();
  }

  /** The command line wins, then the environment, then the last file. Within a file, the current name beats an alias. */
  find(option: string): Written | undefined {
    const [section, name] = splitOption(option);
    if (section === "DEFAULT" && Object.hasOwn(this.overrides, name)) {
      return { text: this.overrides[name] ?? "", file: "the command line" };
    }
    const variable = `OS_${section}__${name}`.toUpperCase();
    const text = this.env[variable];
    if (text !== undefined) return { text, file: `the environment variable ${variable}` };
    const names = [option, ...(this.options[option]?.aliases ?? [])];
    return this.files.flatMap((file) => names.map((name) => file.get(name))).find((found) => found !== undefined);
  }

  /** Replaces each `$name`. One that names nothing is kept if `mayKeep` says so of the text from there on, and is bad otherwise. */
  expand(option: string, text: string, mayKeep?: (rest: string) => boolean): string {
    const expanded = new Map<string, string | undefined>();
    const valueOf = (target: string): string | undefined => {
      const raw = this.find(target)?.text ?? IMPLIED.get(target) ?? this.options[target]?.default;
      if (raw === undefined) return undefined;
      if (!expanded.has(target)) expanded.set(target, undefined).set(target, replace(target, raw));
      const value = expanded.get(target);
      if (value === undefined) throw new BadValue("refers to itself", "Write the value out, or $$ for a dollar sign");
      if (this.options[target]?.type !== boolean) return value;
      return boolean(value) ? "True" : "False";
    };
    const replace = (owner: string, raw: string): string => {
      const template = raw.replaceAll("\\$", () => "$$");
      let length = 0;
      return template.replace(REFERENCE, (whole, bare: string | undefined, braced: string | undefined, at: number) => {
        const name = bare ?? braced;
        if (name === undefined) return "$";
        const [near, far] = candidates(owner, name);
        const value = valueOf(near) ?? valueOf(far) ?? (mayKeep?.(template.slice(at)) ? whole : undefined);
        if (value === undefined) throw new BadValue("has a $name that is no option", "Write $$ for a dollar sign");
        if ((length += value.length) > LONGEST_VALUE) throw new BadValue("grows too long", "Write the value out");
        return value;
      });
    };
    return replace(option, text);
  }
}

/** `$name` is looked up in its own section and then in DEFAULT. `${section.name}` says where. */
function candidates(owner: string, reference: string): [string, string] {
  const dot = reference.indexOf(".");
  const section = dot < 0 ? splitOption(owner)[0] : sectionName(reference.slice(0, dot));
  return [`[${section}] ${reference.slice(dot + 1)}`, `[DEFAULT] ${reference}`];
}

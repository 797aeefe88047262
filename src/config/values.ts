// Typed values of the supported options. It goes on after a bad one, so that all problems are reported at once.
import type { Given, Written } from "./given.js";
import { unquote } from "./ini.js";
import type { OptionName, Supported, ValueOf } from "./options.js";
import { BadValue, type Problem } from "./problem.js";
import type { Type } from "./types.js";

const URL_OPTION = "[DEFAULT] transport_url";
const RABBIT = "[oslo_messaging_rabbit] ";
const COMMENT = /(^|\s)[#;].*/gm;
const OWN_LINE = "Put the comment on a line of its own, with # in the first column";

export class Values {
  readonly problems: Problem[] = [];
  private readonly parsed = new Map<OptionName, unknown>();
  private readonly failed = new Set<OptionName>();

  constructor(private readonly given: Given) {}

  /** A bad value is reported, and the default stands in for it. */
  get<Name extends OptionName>(option: Name): ValueOf<Name> {
    if (!this.parsed.has(option)) this.parsed.set(option, this.read(option));
    return this.parsed.get(option) as ValueOf<Name>;
  }

  isSet(option: OptionName): boolean {
    return this.written(option) !== undefined;
  }

  /** Whether these were read well. A rule between options keeps quiet otherwise, so one mistake gives one message. */
  good(...options: OptionName[]): boolean {
    for (const option of options) this.get(option);
    return !options.some((option) => this.failed.has(option));
  }

  problemAt(option: OptionName, message: string, fix: string): Problem {
    const { file, line } = this.written(option) ?? {};
    return { severity: "error", option, file, line, message, fix };
  }

  refuse(option: OptionName, message: string, fix: string): void {
    this.problems.push(this.problemAt(option, message, fix));
  }

  warn(option: OptionName, message: string, fix: string): void {
    this.problems.push({ ...this.problemAt(option, message, fix), severity: "warning" });
  }

  /** The query of `transport_url` overrides the section of the RabbitMQ driver. */
  written(option: string): Written | undefined {
    const text = option.startsWith(RABBIT) ? this.get(URL_OPTION).query.get(option.slice(RABBIT.length)) : undefined;
    return text === undefined ? this.given.find(option) : { ...this.given.find(URL_OPTION), text };
  }

  private read(option: OptionName): unknown {
    const { type, default: byDefault } = this.given.options[option] as Supported<unknown>;
    const text = this.written(option)?.text;
    if (text === undefined) return type(byDefault);

    const bare = text.replace(COMMENT, "");
    let result = this.parse(option, type, text);
    if (bare !== text && result instanceof BadValue) {
      // oslo.config has no trailing comments, but this value can mean nothing else.
      result = this.parse(option, type, unquote(bare.trim()));
      if (!(result instanceof BadValue)) this.warn(option, "the Python agent would not skip this comment", OWN_LINE);
    } else if (bare !== text) {
      this.warn(option, "what looks like a comment is read as part of the value", OWN_LINE);
    }
    if (!(result instanceof BadValue)) return result;

    // A value of several lines may have swallowed another option, and that one may be a password.
    const secret = option === URL_OPTION || option.endsWith("_secret") || /[\n@]|^.{200}/.test(text) || text === "";
    // An item may have come from another option, through a $name.
    const quoted = result.item !== undefined && text.includes(result.item) ? result.item : text;
    const subject = secret ? "the value" : `"${quoted}"`;
    const indented = /\n\w+\s*=/.test(text);
    this.refuse(option, `${subject} ${result.message}`, indented ? "Remove the indent of the line below" : result.fix);
    this.failed.add(option);
    return type(byDefault);
  }

  private parse(option: OptionName, type: Type<unknown>, text: string): unknown {
    const dollars: string[] = [];
    // Ahead of an @, an unknown $name can only be part of a password.
    const inPassword = (rest: string): boolean => option === URL_OPTION && rest.includes("@") && dollars.push(rest) > 0;
    try {
      const value = type(this.given.expand(option, text, inPassword));
      if (dollars.length > 0) {
        this.warn(
          option,
          "a $ in the credentials is read as it stands, which the Python agent refuses",
          "Write $$ for it",
        );
      }
      return value;
    } catch (error) {
      if (error instanceof BadValue) return error;
      throw error;
    }
  }
}

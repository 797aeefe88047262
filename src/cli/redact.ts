// Keeps secrets out of a support bundle. holdfast prints none itself, but a log file may be the Python agent's too.
const SECRET_NAME = /passw|secret|token|psk/i;
/** With debug on, the Python agent logs its metadata proxy's configuration. A signature opens a guest's metadata. */
const SIGNATURE = /(X-Instance-ID-Signature\W{1,4})[0-9a-f]+/gi;
const ASSIGNMENT = /\b([\w-]*(?:passw|secret|token|psk)[\w-]*["']?\s*[=:]\s*)("[^"\n]*"|'[^'\n]*'|[^\s,;}]+)/gi;
/** A transport URL lists several hosts, each with its own password. */
const CREDENTIALS = /((?::\/\/|,)[^\s:/@,]*:)[^\s@]+@/g;
/** Replacing a short password such as "guest" wherever that word stands would give it away. */
const SHORTEST_REPLACED = 12;
const HIDDEN = "***";

export function redactText(text: string, secrets: readonly string[]): string {
  const spellings = secrets
    .filter(({ length }) => length >= SHORTEST_REPLACED)
    .flatMap((each) => [each, encodeURIComponent(each)]);
  const plain = spellings.reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text);
  return plain
    .replace(CREDENTIALS, `$1${HIDDEN}@`)
    .replace(ASSIGNMENT, `$1${HIDDEN}`)
    .replace(SIGNATURE, `$1${HIDDEN}`);
}

/** JSON, with maps as objects, and without the value of any key that names a secret. */
export function redactJson(value: unknown, secrets: readonly string[]): string {
  const replace = (key: string, item: unknown): unknown => {
    if (item instanceof Map) return Object.fromEntries(item as Map<string, unknown>);
    if (typeof item !== "string") return item;
    return SECRET_NAME.test(key) ? HIDDEN : redactText(item, secrets);
  };
  return `${JSON.stringify(value, replace, 2)}\n`;
}

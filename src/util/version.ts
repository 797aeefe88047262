import { readFileSync } from "node:fs";

/** Read once, so that an agent reports the version that it runs even after its package has been upgraded. */
export const VERSION = (
  JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8")) as { version: string }
).version;

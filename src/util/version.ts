import { readFileSync } from "node:fs";

export const PACKAGE_FOLDER = new URL("../../", import.meta.url);

/** Read once, so that an agent reports the version that it runs even after its package has been upgraded. */
export const VERSION = (
  JSON.parse(readFileSync(new URL("package.json", PACKAGE_FOLDER), "utf8")) as { version: string }
).version;

import { readFileSync } from "node:fs";
import { unreadable } from "./files.js";
import type { OptionName } from "./options.js";
import type { TlsFiles } from "./settings.js";
import type { Values } from "./values.js";

type FileOption = Extract<OptionName, `${string} ssl_${string}_file` | `[metadata] ${string}_${"cert" | "key"}`>;

/** Each file is tried now. Later, a missing one would look like an outage, and the agent would wait for ever. */
export function resolveTls(values: Values, ca: FileOption, cert: FileOption, key: FileOption): TlsFiles {
  const [caFile, certFile, keyFile] = [ca, cert, key].map((option) => {
    const path = values.get(option) as string | undefined;
    try {
      if (path !== undefined) readFileSync(path);
    } catch (error) {
      values.refuse(option, `${path ?? ""}: ${unreadable(error).message}`, "Name a PEM file that holdfast may read");
    }
    return path;
  });
  return { caFile, certFile, keyFile };
}

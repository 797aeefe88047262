import { Exit, Failure } from "../control/protocol.js";

/** As in package.json, which npm only warns about. */
const OLDEST = "20.19";

/** Not by `localeCompare`, whose tables would cost every start time and memory. */
function rankOf(version: string): number {
  const [major = 0, minor = 0] = version.split(".").map(Number);
  return major * 1000 + minor;
}

export function refuseOldNode(version: string): void {
  if (rankOf(version) < rankOf(OLDEST))
    throw new Failure(Exit.mistake, `Node.js ${version} is too old: holdfast needs ${OLDEST} or later.`);
}

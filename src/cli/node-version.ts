import { Exit, Failure } from "../control/protocol.js";

/** As in package.json, which npm only warns about. */
const OLDEST = "20.19";

export function refuseOldNode(version: string): void {
  if (version.localeCompare(OLDEST, "en", { numeric: true }) < 0)
    throw new Failure(Exit.mistake, `Node.js ${version} is too old: holdfast needs ${OLDEST} or later.`);
}

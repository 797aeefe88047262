// Which files no longer say what a running agent read from them.
import { createHash } from "node:crypto";
import { readSource, withDefaults } from "./files.js";
import type { Sources } from "./load.js";

/** A client that watches the status asks many times a second. */
const FRESH_MS = 250;

/** Comments, and a deployer that writes the same file again, make no difference. */
function digestsOf({ files, env }: Sources): Map<string, string> {
  const read = withDefaults(files, env.HOME).flatMap(readSource);
  return new Map(
    read.flatMap(({ assignments, problems }) => {
      const path = (assignments[0] ?? problems[0])?.file;
      const said = [assignments.map(({ section, name, text }) => [section, name, text]), problems.length];
      return path === undefined ? [] : [[path, createHash("sha256").update(JSON.stringify(said)).digest("hex")]];
    }),
  );
}

/** Call it before the configuration is loaded, so that a change between the two is not missed. */
export function watchFiles(sources: Sources): () => readonly string[] {
  const first = digestsOf(sources);
  let last = { changed: [] as string[], at: -Infinity };
  return () => {
    if (performance.now() - last.at >= FRESH_MS) {
      const now = digestsOf(sources);
      const paths = [...new Set([...first.keys(), ...now.keys()])];
      last = { changed: paths.filter((path) => first.get(path) !== now.get(path)), at: performance.now() };
    }
    return last.changed;
  };
}

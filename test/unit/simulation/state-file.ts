// The saved state's file, on a disk that outlives each agent and can fail.
import type { Storage } from "../../../src/saved-state/file.js";

const failure = (code: string) => Object.assign(new Error(`${code}: the disk says so`), { code });

export class SimulatedFile {
  text: string | undefined;
  /** A full disk still lets a file be deleted. */
  trouble: "full" | "read-only" | "hung" | undefined;
  writes = 0;

  connect(): Storage {
    const change = async (next: () => string | undefined) => {
      if (this.trouble === "hung") await new Promise(() => {});
      const text = next();
      if (this.trouble === "read-only") throw failure("EROFS");
      if (this.trouble === "full" && text !== undefined) throw failure("ENOSPC");
      this.text = text;
      this.writes++;
    };
    const existing = () => {
      if (this.text === undefined) throw failure("ENOENT");
      return this.text;
    };
    return {
      path: "saved-state.jsonl",
      read: () => Promise.resolve().then(existing),
      append: (lines) => change(() => existing() + lines.join("")),
      replace: (lines) => change(() => lines.join("")),
      remove: () => change(() => undefined),
    };
  }
}

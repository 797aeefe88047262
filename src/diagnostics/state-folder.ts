// `STATE_DIRECTORY`. What the diagnostics keep there may be lost, so no fault of the disk goes further than a warning.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, messageOf } from "../util/errors.js";
import type { Log } from "../util/log.js";

export class StateFolder {
  private readonly failing = new Set<string>();

  constructor(
    readonly path: string,
    private readonly log: Log,
  ) {}

  /** Returns whether `write` has succeeded. It is given the file's path. */
  async write(name: string, write: (path: string) => Promise<void>): Promise<boolean> {
    try {
      await mkdir(this.path, { recursive: true, mode: 0o700 });
      await write(join(this.path, name));
      this.failing.delete(name);
      return true;
    } catch (error) {
      if (codeOf(error) === undefined) throw error;
      if (!this.failing.has(name))
        this.log.warn(`Cannot keep ${name} yet: ${messageOf(error)}. Ports are not affected`);
      this.failing.add(name);
      return false;
    }
  }
}

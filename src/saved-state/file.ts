// The file in STATE_DIRECTORY. Each change is on the disk when its call returns, so a power cut cannot take it back.
import { appendFile, constants, mkdir, open, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

export class StateFile {
  readonly path: string;

  constructor(private readonly folder: string) {
    this.path = join(folder, "saved-state.jsonl");
  }

  read(): Promise<string> {
    return readFile(this.path, "utf8");
  }

  /** Rejects if the file has been deleted. */
  append(lines: readonly string[]): Promise<void> {
    return appendFile(this.path, lines.join(""), { flag: constants.O_WRONLY | constants.O_APPEND, flush: true });
  }

  async replace(lines: readonly string[]): Promise<void> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    await writeFile(`${this.path}.new`, lines.join(""), { mode: 0o600, flush: true });
    await rename(`${this.path}.new`, this.path);
    await this.syncFolder();
  }

  async remove(): Promise<void> {
    for (const path of [this.path, `${this.path}.new`]) await rm(path, { force: true });
    await this.syncFolder();
  }

  private async syncFolder(): Promise<void> {
    const folder = await open(this.folder);
    await folder.sync().finally(() => folder.close());
  }
}

export type Storage = Pick<StateFile, keyof StateFile>;

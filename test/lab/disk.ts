/** Small file systems to fill and to empty. The lab's /tmp is the machine's own, and must never be filled. */
import { appendFileSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "./host.js";
import { scratch } from "./place.js";
import { run } from "./run.js";
import { onTidy } from "./tidy.js";

const FILLER = "filler-";
const PAGE = Buffer.alloc(4096);

/** A tmpfs of 1 MiB and 64 inodes, which only this lab sees. */
export class Disk {
  private fillers = 0;

  private constructor(readonly path: string) {}

  /** `name` is a folder of the lab's scratch space. */
  static async mount(name: string): Promise<Disk> {
    const path = scratch(name);
    await run(["mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=64", "disk", path]);
    onTidy(() => run(["umount", "--lazy", path]));
    return new Disk(path);
  }

  /** Without blocks, no file can grow past its last page. Without inodes, no file, folder or socket can be made. */
  fill(what: "blocks" | "inodes" | "both" = "both"): void {
    const filler = (): string => join(this.path, `${FILLER}${++this.fillers}`);
    const big = filler();
    if (what !== "inodes") untilFull(() => appendFileSync(big, PAGE));
    if (what !== "blocks") untilFull(() => appendFileSync(filler(), ""));
  }

  /** Undoes `fill`. */
  free(): void {
    this.remove((name) => name.startsWith(FILLER));
  }

  /** Removes all that it holds, as an eager cleaner does. */
  empty(): void {
    this.remove(() => true);
  }

  /** The kernel refuses this while a file is open for writing. */
  async setReadOnly(readOnly: boolean): Promise<void> {
    await run(["mount", "-o", `remount,${readOnly ? "ro" : "rw"}`, this.path]);
  }

  private remove(chosen: (name: string) => boolean): void {
    for (const name of readdirSync(this.path).filter(chosen)) rmSync(join(this.path, name), { recursive: true });
  }
}

function untilFull(write: () => void): void {
  try {
    for (;;) write();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOSPC") throw error;
  }
}

export interface HostDisks {
  /** TMPDIR, of the agent and of the commands. */
  readonly tmp: Disk;
  /** RUNTIME_DIRECTORY, which holds the status socket. */
  readonly runtime: Disk;
  /** Holds `log_file`, which is holdfast.log. `host.agent.log()` is standard error, and is not on it. */
  readonly logs: Disk;
}

/**
 * Puts each folder that holdfast writes on a disk of its own. Call it while the agent is not running:
 * `cloud.host({ start: false })`.
 */
export async function mountDisks(host: Host): Promise<HostDisks> {
  if (host.agent.running) throw new Error(`${host.name}'s agent is running, and would not use the disks`);
  const mount = (name: string): Promise<Disk> => Disk.mount(`${host.name}/${name}`);
  const [tmp, runtime, logs] = await Promise.all([mount("tmp"), mount("run"), mount("logs")]);
  host.env.TMPDIR = tmp.path;
  host.configure({ DEFAULT: { log_file: `${logs.path}/holdfast.log` } });
  return { tmp, runtime, logs };
}

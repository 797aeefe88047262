// A machine with files, and a haproxy that has only its map.
import type { Machine } from "../../../src/dataplane/machine.js";
import { ProgramError } from "../../../src/util/program.js";

const NEW_TAP = { address: "02:00:00:00:00:01", flags: [], addr_info: [] };

export class SimulatedProxy {
  /** Absent while no haproxy runs. */
  guests: Map<string, string> | undefined;
  /** Why haproxy does not start. */
  refusal: string | undefined;
  starts = 0;
  private description = "";
  private readonly files = new Map<string, string>();

  readonly machine: Partial<Machine> = {
    exists: (path) => this.files.has(path),
    readFile: (path) => this.files.get(path),
    writeFile: (path, content) => void this.files.set(path, content),
    run: async (command) => {
      if (command.includes("-json")) return JSON.stringify([NEW_TAP]);
      return command.includes("-D") ? this.start(command[command.indexOf("-f") + 1]!) : "";
    },
    ask: async (_socket, line) =>
      this.guests &&
      line
        .trim()
        .split(";")
        .map((command) => this.obey(command))
        .join("\n"),
  };

  private start(path: string): string {
    if (this.refusal) throw new ProgramError(this.refusal);
    const config = this.files.get(path)!;
    const lines = this.files.get(/map_str\((.*)\)/.exec(config)![1]!)!.split("\n");
    this.guests = new Map(lines.filter(Boolean).map((line) => line.split(" ") as [string, string]));
    this.description = /description (\w+)/.exec(config)![1]!;
    this.starts++;
    return "";
  }

  private obey(command: string): string {
    const [verb, subject, , address = "", entry = ""] = command.split(" ");
    if (subject === "info") return `Pid: ${this.starts}\ndescription: ${this.description}`;
    if (verb === "show") return Array.from(this.guests!, (pair) => `0x1 ${pair.join(" ")}`).join("\n");
    if (verb === "del") this.guests!.delete(address);
    else this.guests!.set(address, entry);
    return "";
  }
}

// A bounded record of the log's events, in two files. The command reads them itself, so it needs no agent.
import { appendFile, readFile, rename, stat } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import type { HistoryEntry } from "../control/shapes.js";
import { timeStamp } from "../util/clock.js";
import { codeOf } from "../util/errors.js";
import { parseJson } from "../util/json.js";
import type { LogEvent } from "../util/log.js";
import { shared } from "../util/shared.js";
import type { Span } from "./drop-record.js";
import type { StateFolder } from "./state-folder.js";

const [CURRENT, OLDER] = ["history.jsonl", "history.1.jsonl"];
const FILE_BYTES = 4 * 2 ** 20;
/** How many lines may wait for a disk that is full or slow. The oldest go first. */
const MOST_UNWRITTEN = 10_000;
const LONGEST_MESSAGE = 2000;

const names = z.array(z.string()).optional();
const line = z.object({
  format: z.literal(1),
  time: z.iso.datetime(),
  event: z.string(),
  message: z.string(),
  port: z.string().optional(),
  group: z.string().optional(),
  /** These three tie a port to its other names and to its groups, also once it has left. */
  interface: z.string().optional(),
  addresses: names,
  groups: names,
});
export type HistoryLine = z.infer<typeof line>;

export class History {
  /** Writes what is waiting. */
  readonly flush = shared(() => this.write());
  private unwritten: string[] = [];
  /** A crash or a full disk may have left half a line. */
  private mayBeTorn = true;

  constructor(
    private readonly folder: StateFolder,
    private readonly fileBytes = FILE_BYTES,
  ) {}

  add(message: string, event: LogEvent): void {
    const time = new Date(timeStamp()).toISOString();
    const { data } = line.safeParse({ ...event, format: 1, time, message: message.slice(0, LONGEST_MESSAGE) });
    if (data) this.unwritten.push(`${JSON.stringify(data)}\n`);
    if (this.unwritten.length > MOST_UNWRITTEN) this.unwritten.shift();
  }

  private async write(): Promise<void> {
    const lines = this.unwritten.splice(0);
    if (lines.length === 0) return;
    const written = await this.folder.write(CURRENT, async (path) => {
      const size = (await stat(path).catch(() => undefined))?.size ?? 0;
      if (size >= this.fileBytes) await rename(path, join(this.folder.path, OLDER));
      await appendFile(path, (this.mayBeTorn && size > 0 ? "\n" : "") + lines.join(""), { mode: 0o600 });
    });
    this.mayBeTorn = !written;
    if (!written) this.unwritten = lines.concat(this.unwritten).slice(-MOST_UNWRITTEN);
  }
}

/** Oldest first. It passes over lines that are damaged or of another format, and rejects if a file cannot be read. */
export async function readHistory(folder: string): Promise<HistoryLine[]> {
  const read = (name: string): Promise<string> =>
    readFile(join(folder, name), "utf8").catch((error: unknown) => {
      if (codeOf(error) === "ENOENT") return "";
      throw error;
    });
  const texts = await Promise.all([OLDER, CURRENT].map(read));
  return texts.flatMap((text) => text.split("\n").flatMap((each) => line.safeParse(parseJson(each)).data ?? []));
}

/** The ports that have had this interface or address, or whose ids start so. */
export function portsNamed(lines: readonly HistoryLine[], name: string): string[] {
  const lower = name.toLowerCase();
  const fits = (each: HistoryLine): boolean =>
    each.interface === name ||
    each.addresses?.includes(lower) ||
    (name !== "" && each.port?.startsWith(lower) === true);
  return [...new Set(lines.flatMap((each) => (each.port !== undefined && fits(each) ? each.port : [])))];
}

/** For some ports it gives their own events, those of every group that they have had, and the host's. */
export function selectHistory(
  lines: readonly HistoryLine[],
  { since = 0, until = Infinity }: Span,
  only?: readonly { readonly id: string; readonly groups: readonly string[] }[],
): HistoryEntry[] {
  const isOwn = ({ port }: HistoryLine): boolean => only?.some(({ id }) => id === port) ?? true;
  const groups = new Set([...(only ?? []), ...lines.filter(isOwn)].flatMap((each) => each.groups ?? []));
  const concerns = (each: HistoryLine): boolean =>
    !only || (each.port === undefined ? each.group === undefined || groups.has(each.group) : isOwn(each));
  return lines
    .filter((each) => Date.parse(each.time) >= since && Date.parse(each.time) <= until && concerns(each))
    .map(({ time, event, message, port, group }) => ({
      time,
      event,
      portId: port ?? null,
      groupId: group ?? null,
      message,
    }));
}

// `drops` and `history`. Both also answer while the agent is dead, from the state directory.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { stateDirectoryOf } from "../config/state-directory.js";
import { Exit, Failure } from "../control/protocol.js";
import type { Drops, HistoryEntry, PortStatus } from "../control/shapes.js";
import { DropRecord, DROPS_FILE, type Span } from "../diagnostics/drop-record.js";
import { portsNamed, readHistory, selectHistory } from "../diagnostics/history.js";
import { pause } from "../util/backoff.js";
import { codeOf, messageOf } from "../util/errors.js";
import { agentClient } from "./ask.js";
import { renderDropNews, renderDrops, renderHistory } from "./render/records.js";
import { print, show, type Format } from "./terminal.js";
import { timeStamp } from "../util/clock.js";

const FOLLOW_EVERY_MS = 1000;
const FOLLOWED_MS = 120_000;

function unreadable(error: unknown): never {
  if (codeOf(error) === undefined) throw error;
  throw new Failure(
    Exit.no,
    `Cannot read the record: ${messageOf(error)}.${codeOf(error) === "EACCES" ? " Try again with sudo." : ""}`,
  );
}

/** The agent knows the ports that are plugged. Those that have left are found in what was recorded. */
async function portsFor(name: string, recorded: () => Promise<string[]>): Promise<Pick<PortStatus, "id" | "groups">[]> {
  try {
    return await agentClient().ask({ ask: "ports", port: name });
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const ids = await recorded();
    if (ids.length === 0) throw new Failure(Exit.no, `No port that is plugged or on record has the name ${name}.`);
    return ids.map((id) => ({ id, groups: [] }));
  }
}

export async function historyOf(port: string | undefined, span: Span): Promise<HistoryEntry[]> {
  const lines = await readHistory(stateDirectoryOf(process.env)).catch(unreadable);
  const only = port === undefined ? undefined : await portsFor(port, () => Promise.resolve(portsNamed(lines, port)));
  return selectHistory(lines, span, only);
}

export async function history(port: string | undefined, options: Format & Span): Promise<number> {
  const events = await historyOf(port, options);
  show(options, { events }, () => renderHistory(events));
  return Exit.good;
}

async function savedDrops(): Promise<DropRecord | undefined> {
  const path = join(stateDirectoryOf(process.env), DROPS_FILE);
  const text = await readFile(path, "utf8").catch((error: unknown) =>
    codeOf(error) === "ENOENT" ? "" : unreadable(error),
  );
  return DropRecord.parse(text);
}

/** `live` is false if the agent is not running, and the answer is from its file. */
export async function dropsOf(
  ports: string[] | undefined,
  { since, until }: Span,
): Promise<{ live: boolean; drops: Drops[] }> {
  try {
    return { live: true, drops: await agentClient().ask({ ask: "drops", ports, since, until }, 30) };
  } catch (error) {
    const saved = error instanceof Failure && error.exitCode === Exit.notRunning ? await savedDrops() : undefined;
    if (!saved) throw error;
    return { live: false, drops: saved.report({ since, until }, ports) };
  }
}

/** What `now` has and `before` had not. */
function newsOf(before: readonly Drops[], now: readonly Drops[]): Drops[] {
  const known = new Map(before.map((each) => [each.portId + each.reason, each]));
  return now.flatMap((each) => {
    const old = known.get(each.portId + each.reason);
    const periods = each.periods
      .map((period) => ({
        ...period,
        packets: period.packets - (old?.periods.find(({ from }) => from === period.from)?.packets ?? 0),
      }))
      .filter(({ packets }) => packets > 0);
    const samples = each.samples.filter(({ time }) => time > (old?.samples[0]?.time ?? ""));
    const packets = periods.reduce((sum, period) => sum + period.packets, 0);
    return packets > 0 || samples.length > 0 ? { ...each, packets, periods, samples } : [];
  });
}

async function follow(ports: string[] | undefined, options: Format & Span): Promise<number> {
  const ask = (since: number): Promise<Drops[]> => agentClient().ask({ ask: "drops", ports, since }, 30);
  const recent = (): Promise<Drops[]> => ask(timeStamp() - FOLLOWED_MS);
  const tell = (news: readonly Drops[]): void =>
    print(options.json ? news.map((each) => JSON.stringify(each)) : renderDropNews(news));
  let before = await recent();
  if (options.since !== undefined) tell(await ask(options.since));
  if (!options.json) print(["Waiting for drops. Ctrl-C ends this."], process.stderr);
  // It ends with a signal, with the agent, or when its reader has left.
  const unread = new AbortController();
  process.stdout.once("error", () => unread.abort());
  while (!unread.signal.aborted) {
    await pause(FOLLOW_EVERY_MS);
    const now = await recent();
    tell(newsOf(before, now));
    before = now;
  }
  return Exit.good;
}

export async function drops(port: string | undefined, options: Format & Span & { follow?: boolean }): Promise<number> {
  const recorded = async (name: string): Promise<string[]> => {
    const named = portsNamed(await readHistory(stateDirectoryOf(process.env)).catch(unreadable), name);
    const saved = name === "" ? [] : ((await savedDrops())?.portIds ?? []);
    return [...new Set([...named, ...saved.filter((id) => id.startsWith(name.toLowerCase()))])];
  };
  const ports = port === undefined ? undefined : (await portsFor(port, () => recorded(port))).map(({ id }) => id);
  if (options.follow) return follow(ports, options);
  const answer = await dropsOf(ports, options);
  show(options, answer, () => renderDrops(answer, port !== undefined));
  return Exit.good;
}

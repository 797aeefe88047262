import { describePacket } from "../../control/advice.js";
import type { DropReasonName, Drops, DropSample, HistoryEntry } from "../../control/shapes.js";
import { columns, count } from "../terminal.js";

const REASONS: Record<DropReasonName, string> = {
  "no-ingress-rule": "no ingress rule",
  "no-egress-rule": "no egress rule",
  "spoofed-source": "spoofed source",
  "invalid-connection": "invalid connection",
  "not-wired": "not wired",
  forbidden: "forbidden to guests",
  "over-limit": "over a limit",
};
const MOST_EXPLAINED = 5;
const MOST_PERIODS = 10;

/** In the host's time zone, as `--since` takes it. Swedish writes dates as ISO 8601 does. */
function localTime(time: string | undefined): string {
  return time === undefined ? "-" : new Date(time).toLocaleString("sv-SE");
}

export function renderHistory(events: readonly HistoryEntry[]): string[] {
  return events.length === 0
    ? ["Nothing is on record."]
    : events.map(({ time, message }) => `${localTime(time)}  ${message}`);
}

function sampleLines({ time, packet, established, toAllow }: DropSample): string[] {
  return [
    `  ${localTime(time)}  ${describePacket(packet)}`,
    ...(established ? ["    It belongs to a connection that no rule allows any more."] : []),
    ...(toAllow === null ? [] : [`    To allow: ${toAllow}`]),
  ];
}

function detailsOf({ portId, reason, periods, samples }: Drops, withPeriods: boolean): string[] {
  const shown = withPeriods ? periods.filter(({ packets }) => packets > 0).slice(-MOST_PERIODS) : [];
  const lines = [
    ...shown.map(({ from, to, packets }) => `  ${localTime(from)} to ${localTime(to)}: ${count(packets, "packet")}`),
    ...samples.flatMap(sampleLines),
  ];
  return lines.length > 0 ? ["", `Port ${portId}, ${REASONS[reason]}:`, ...lines] : [];
}

export function renderDrops({ live, drops }: { live: boolean; drops: readonly Drops[] }, onePort: boolean): string[] {
  const caveat = live ? [] : ["The agent is not running. This is what it last saved.", ""];
  if (drops.length === 0) return [...caveat, "No drop is on record."];
  const rows = drops.map(({ portId, reason, packets, periods }) => [
    ...[portId, REASONS[reason], String(packets)],
    ...[periods[0]?.from, periods.at(-1)?.to].map(localTime),
  ]);
  const explained = onePort ? drops : drops.slice(0, MOST_EXPLAINED);
  return [
    ...caveat,
    ...columns([["PORT", "REASON", "PACKETS", "FIRST", "LAST"], ...rows]),
    ...explained.flatMap((each) => detailsOf(each, onePort)),
    ...(explained.length < drops.length ? ["", 'For the samples of another port, run "holdfast drops PORT".'] : []),
  ];
}

export function renderDropNews(news: readonly Drops[]): string[] {
  return news.flatMap(({ portId, reason, packets, periods, samples }) => [
    `${localTime(periods.at(-1)?.to ?? samples[0]?.time)}  Port ${portId}, ${REASONS[reason]}${packets > 0 ? `: ${count(packets, "packet")}` : ""}`,
    ...samples.toReversed().flatMap(sampleLines),
  ]);
}

// What has been dropped and when, for each port and reason. It is bounded: the older a period, the longer it gets.
import * as z from "zod";
import { pairFor, ruleFor } from "../control/advice.js";
import { DROP_REASONS, type Drops, type DropSample } from "../control/shapes.js";
import { same } from "../model/same.js";
import { parseJson } from "../util/json.js";

export const DROPS_FILE = "drops.json";
const MINUTE_MS = 60_000;
const KEPT_MS = 3 * 24 * 60 * MINUTE_MS;
const MOST_PERIODS = 48;
/** Of all ports together. A host with more gives each port fewer. */
const MOST_PERIODS_IN_ALL = 12_000;
const MOST_SERIES = 3000;
const SAMPLES_PER_PERIOD = 3;
const SAMPLES_SHOWN = 5;

const time = z.number().min(0).max(8e15);
const end = z.object({ mac: z.string(), address: z.string(), port: z.int().nullable() });
const sample = z.object({
  time,
  packet: z.object({ protocol: z.string(), source: end, destination: end }),
  established: z.boolean(),
});
const period = z.object({ from: time, to: time, packets: z.number(), samples: z.array(sample) });
const subject = z.object({
  portId: z.string(),
  reason: z.enum(DROP_REASONS),
  /** These two are for the advice, which must also be given once the port has left. */
  mac: z.string().optional(),
  groupId: z.string().optional(),
});
const series = subject.extend({ periods: z.array(period) });
const file = z.object({
  format: z.literal(1),
  counters: z.record(z.string(), z.record(z.string(), z.number())),
  series: z.array(series),
});

export type Subject = z.infer<typeof subject>;
type Sample = z.infer<typeof sample>;
type Period = z.infer<typeof period>;
type Series = z.infer<typeof series>;

/** In milliseconds since 1970. */
export interface Span {
  readonly since?: number;
  readonly until?: number;
}

/** Joins the two neighbours that make the shortest period for their age. */
function coarsen(periods: Period[], now: number): void {
  const costs = periods.slice(1).map(({ to }, i) => (to - (periods[i]?.from ?? 0)) / (Math.abs(now - to) + MINUTE_MS));
  const at = costs.indexOf(Math.min(...costs));
  const [a, b] = periods.slice(at, at + 2) as [Period, Period];
  const samples = (a.packets > b.packets ? [...a.samples, ...b.samples] : [...b.samples, ...a.samples]).slice(0, 1);
  periods.splice(at, 2, {
    from: Math.min(a.from, b.from),
    to: Math.max(a.to, b.to),
    packets: a.packets + b.packets,
    samples,
  });
}

/** Packets that differ only in their source port need the same rule. */
function isAlike(a: Sample, b: Sample): boolean {
  const gist = ({ packet }: Sample): unknown => ({ ...packet, source: { ...packet.source, port: null } });
  return same(gist(a), gist(b));
}

function adviceFor({ portId, reason, mac, groupId }: Subject, { packet, established }: Sample): string | null {
  if (reason === "spoofed-source") return pairFor(packet.source, portId, mac);
  if (established || (reason !== "no-ingress-rule" && reason !== "no-egress-rule")) return null;
  return ruleFor(packet, reason === "no-ingress-rule" ? "ingress" : "egress", groupId);
}

function reportOf(one: Series, { since = 0, until = Infinity }: Span): Drops[] {
  const periods = one.periods.filter(({ from, to }) => to >= since && from <= until);
  const stamp = (ms: number): string => new Date(ms).toISOString();
  const newestFirst = periods.flatMap(({ samples }) => samples).sort((a, b) => b.time - a.time);
  const samples = newestFirst
    .filter((each, i) => newestFirst.findIndex((other) => isAlike(each, other)) === i)
    .slice(0, SAMPLES_SHOWN)
    .map((each): DropSample => ({ ...each, time: stamp(each.time), toAllow: adviceFor(one, each) }));
  if (periods.length === 0) return [];
  return [
    {
      portId: one.portId,
      reason: one.reason,
      packets: periods.reduce((sum, { packets }) => sum + packets, 0),
      periods: periods.map(({ from, to, packets }) => ({ from: stamp(from), to: stamp(to), packets })),
      samples,
    },
  ];
}

export class DropRecord {
  /** By source and key: each counter as it was last read. The switch's counters outlive the agent. */
  counters: Partial<Record<string, Record<string, number>>> = {};
  /** The one that was touched last comes last. */
  private readonly series = new Map<string, Series>();

  /** Nothing, if the text is damaged or of another format. */
  static parse(text: string): DropRecord | undefined {
    const read = file.safeParse(parseJson(text)).data;
    if (!read) return undefined;
    const record = Object.assign(new DropRecord(), { counters: read.counters });
    for (const one of read.series) record.series.set(`${one.portId} ${one.reason}`, one);
    return record;
  }

  get portIds(): string[] {
    return [...new Set(Array.from(this.series.values(), ({ portId }) => portId))];
  }

  count(of: Subject, packets: number, now: number): void {
    this.periodOf(of, now).packets += packets;
  }

  sample(of: Subject, taken: Sample): void {
    const current = this.periodOf(of, taken.time);
    current.samples = [taken, ...current.samples.filter((old) => !isAlike(old, taken))].slice(0, SAMPLES_PER_PERIOD);
  }

  /** The most packets first. A period that only reaches into the span counts in full. */
  report(span: Span, portIds?: readonly string[]): Drops[] {
    const wanted = [...this.series.values()].filter(({ portId }) => portIds?.includes(portId) ?? true);
    return wanted.flatMap((one) => reportOf(one, span)).sort((a, b) => b.packets - a.packets);
  }

  /** Forgets what is too old, and returns the rest as the text of the file. */
  save(now: number): string {
    for (const [key, one] of this.series) {
      one.periods = one.periods.filter(({ to }) => now - to < KEPT_MS);
      if (one.periods.length === 0) this.series.delete(key);
      this.bound(one.periods, now);
    }
    return JSON.stringify({ format: 1, counters: this.counters, series: [...this.series.values()] });
  }

  private bound(periods: Period[], now: number): void {
    while (periods.length > Math.min(MOST_PERIODS, MOST_PERIODS_IN_ALL / this.series.size)) coarsen(periods, now);
  }

  private periodOf(of: Subject, now: number): Period {
    const key = `${of.portId} ${of.reason}`;
    const periods = this.series.get(key)?.periods ?? [];
    this.series.delete(key);
    this.series.set(key, { ...of, periods });
    const [stalest = ""] = this.series.keys();
    if (this.series.size > MOST_SERIES) this.series.delete(stalest);
    const last = periods.at(-1);
    if (last && Math.floor(last.from / MINUTE_MS) === Math.floor(now / MINUTE_MS))
      return Object.assign(last, { to: Math.max(last.to, now) });
    this.bound(periods, now);
    const next = { from: now, to: now, packets: 0, samples: [] };
    periods.push(next);
    return next;
  }
}

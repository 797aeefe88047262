// Keeps the record of drops up to date, from the switch's counters and the samples, and keeps it across restarts.
import { readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { ObservedAgent } from "../agent/snapshot.js";
import { DROP_REASONS, type DropReasonName } from "../control/shapes.js";
import type { Counters } from "../ovs/openflow/counters.js";
import type { PortState } from "../ports/state.js";
import { timeStamp } from "../util/clock.js";
import type { LogEvents } from "../util/log.js";
import { shared } from "../util/shared.js";
import { readCounters, type Counter } from "./drop-counters.js";
import { DropRecord, DROPS_FILE, type Subject } from "./drop-record.js";
import type { StateFolder } from "./state-folder.js";

declare module "../util/log.js" {
  interface LogEvents {
    "packet-dropped": { port: string; reason: DropReasonName } & Pick<
      Parameters<DropRecord["sample"]>[1],
      "packet" | "established"
    >;
  }
}

export class DropWatch {
  record = new DropRecord();
  /** Reads the switch's counters. */
  readonly refresh = shared(() => this.read());
  private ports = new Map<string | undefined, PortState>();
  /** Of this run, as Prometheus expects. */
  readonly totals = new Map<DropReasonName, number>(DROP_REASONS.map((reason) => [reason, 0]));
  private loaded = false;
  private unsaved = false;

  constructor(
    private readonly agent: ObservedAgent,
    private readonly counters: Counters,
    private readonly folder: StateFolder,
  ) {}

  async load(): Promise<void> {
    const text = await readFile(join(this.folder.path, DROPS_FILE), "utf8").catch(() => "");
    this.record = DropRecord.parse(text) ?? this.record;
    this.loaded = true;
  }

  async save(): Promise<void> {
    if (!this.loaded || !this.unsaved) return;
    const text = this.record.save(timeStamp());
    this.unsaved = false;
    const saved = await this.folder.write(DROPS_FILE, async (path) => {
      await writeFile(`${path}.new`, text, { mode: 0o600 });
      await rename(`${path}.new`, path);
    });
    if (!saved) this.unsaved = true;
  }

  sample({ port: portId, reason, packet, established }: LogEvents["packet-dropped"]): void {
    if (!this.ports.get(portId)?.config) this.follow(this.agent.snapshot().ports);
    this.record.sample(this.subjectOf(portId, reason), { time: timeStamp(), packet, established });
    this.unsaved = true;
  }

  private subjectOf(portId: string, reason: DropReasonName): Subject {
    const config = this.ports.get(portId)?.config;
    return { portId, reason, mac: config?.mac, groupId: config?.groupIds[0] };
  }

  private follow(ports: readonly PortState[]): void {
    this.ports = new Map(ports.map((port) => [port.vif.portId, port]));
  }

  private async read(): Promise<void> {
    const snapshot = this.agent.snapshot();
    // Before the agent has found the ports, their counts would go to nobody.
    if (!this.loaded || snapshot.found === undefined || !snapshot.bridges[0].connected) return;
    this.follow(snapshot.ports);
    for (const [source, counters] of await readCounters(snapshot, this.counters)) {
      const before = this.record.counters[source] ?? {};
      for (const counter of counters) this.take(counter, before[counter.key] ?? 0);
      this.record.counters[source] = Object.fromEntries(counters.map(({ key, packets }) => [key, packets]));
      this.unsaved ||= Object.keys(before).length !== counters.length;
    }
  }

  private take({ port, reason, packets }: Counter, before: number): void {
    // A counter that has fallen is a new one.
    const [more, portId] = [packets < before ? packets : packets - before, port?.vif.portId];
    if (more === 0 || portId === undefined) return;
    this.record.count(this.subjectOf(portId, reason), more, timeStamp());
    this.totals.set(reason, (this.totals.get(reason) ?? 0) + more);
    this.unsaved = true;
  }
}

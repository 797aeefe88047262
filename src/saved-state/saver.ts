// Saves each change before the switch gets it. So whenever the power fails, the file has every revocation that was
// installed. If a change cannot be saved, the file is given up before that change goes ahead.
import type { Dataplane } from "../dataplane/dataplane.js";
import { hasDevice, type Host } from "../model/host.js";
import type { Meter } from "../model/meter.js";
import { same } from "../model/same.js";
import { vifOf } from "../model/vif.js";
import { cookieText } from "../ovs/openflow/flow.js";
import { timeStamp } from "../util/clock.js";
import { messageOf } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { Patience } from "../util/patience.js";
import { nextTurn } from "../util/turns.js";
import type { Storage } from "./file.js";
import { Contents, FORMAT, type Change, type Entry, type Header, type SavedInterface } from "./format.js";
import { savedWrites } from "./keys.js";

/** How often an idle agent records that the state is still current, or tries again after the disk has failed. */
export const REFRESH_MS = 60_000;
const STALE_MS = 10 * REFRESH_MS;
/** A revocation waits no longer for the disk. */
const PATIENCE_MS = 2000;
const ENTRIES_PER_LINE = 2000;
/** The file is written anew when it has grown by its own first size and this many bytes. */
const SLACK = 1 << 20;

function interfacesOn(bridge: string, { settings, view, networks }: Host): Map<number, SavedInterface> {
  const found = new Map<number, SavedInterface>();
  const isIntegration = bridge === settings.bridges.integration;
  for (const row of view.bridges.get(bridge)?.ports.values() ?? []) {
    if (isIntegration && vifOf(row)) continue;
    for (const { name, ofport } of row.interfaces) if (ofport !== undefined) found.set(ofport, { name });
  }
  for (const { ports, ...network } of isIntegration ? networks : [])
    for (const { ofport, portId } of ports.filter(hasDevice))
      found.set(ofport, { name: portId, port: { portId, ...network } });
  return found;
}

function differences<V>(before: ReadonlyMap<number, V>, after: ReadonlyMap<number, V>): [number, V | null][] {
  const gone = [...before.keys()].filter((key) => !after.has(key));
  return [
    ...gone.map((key): [number, null] => [key, null]),
    ...[...after].filter(([key, value]) => !same(before.get(key), value)),
  ];
}

export class Saver {
  /** What the file says. Absent until it has been written whole. */
  private written: { readonly contents: Contents; heardAt: number; room: number } | undefined;
  private serial = 0;
  private heardAt = 0;
  /** Set while the disk fails. */
  private retryAt: number | undefined;
  /** Whether a call that the disk has not finished could still land after a later one. */
  private busy = false;

  constructor(
    private readonly file: Storage,
    private readonly options: Header["options"],
    private readonly dataplane: Dataplane,
    private readonly log: Log,
  ) {}

  /** Call this before each install of flows. */
  async save(host: Host, meters: ReadonlyMap<number, Meter>, serverAnswers: boolean): Promise<void> {
    const { rows, integration } = this.dataplane;
    if (serverAnswers || this.heardAt === 0) this.heardAt = timeStamp();
    if (!this.busy && performance.now() >= (this.retryAt ?? 0)) {
      const failure = await this.attempt(() => this.write(host, meters));
      if (failure !== undefined) await this.giveUp(failure);
      else if (this.retryAt !== undefined) this.log.info("The saved state is kept again");
      if (failure === undefined) this.retryAt = undefined;
    }
    const saved =
      this.retryAt === undefined ? { cookie: cookieText(integration.cookie), serial: this.serial } : undefined;
    await rows.write("saved state", savedWrites(rows.view.bridges.get(integration.name), saved));
  }

  private async giveUp(reason: string): Promise<void> {
    const line = `Cannot save the state in ${this.file.path}: ${reason}. Until that works, none will be restored`;
    if (this.retryAt === undefined) this.log.warn(line, { event: "saved-state", action: "not-saved", reason });
    this.retryAt = performance.now() + REFRESH_MS / 2;
    if (!this.busy) await this.attempt(() => this.file.remove());
  }

  /** Returns why the work has failed or is not done yet. */
  private async attempt(work: () => Promise<void>): Promise<string | undefined> {
    this.busy = true;
    const outcome = work()
      .then(() => null, messageOf)
      .finally(() => (this.busy = false));
    const failure = await new Patience(PATIENCE_MS).wait(outcome);
    return failure === null ? undefined : (failure ?? `the disk has not answered within ${PATIENCE_MS / 1000} s`);
  }

  private async write(host: Host, meters: ReadonlyMap<number, Meter>): Promise<void> {
    const last = this.retryAt === undefined && (this.written?.room ?? 0) > 0 ? this.written : undefined;
    const next = last ?? { contents: new Contents(), heardAt: 0, room: 0 };
    const entries = this.entriesSince(next.contents, last === undefined, host, meters);
    if (last && entries.length === 0 && Math.abs(this.heardAt - last.heardAt) < STALE_MS) return;
    const { heardAt } = this;
    const lines = last ? [] : [`${JSON.stringify(this.header)}\n`];
    do {
      const change: Change = { serial: ++this.serial, heardAt, entries: entries.splice(0, ENTRIES_PER_LINE) };
      for (const entry of change.entries) next.contents.apply(entry);
      lines.push(`${JSON.stringify(change)}\n`);
      if (entries.length > 0) await nextTurn();
    } while (entries.length > 0);
    const bytes = lines.reduce((sum, line) => sum + line.length, 0);
    await (last ? this.file.append(lines) : this.file.replace(lines));
    this.written = Object.assign(next, { heardAt, room: last ? last.room - bytes : bytes + SLACK });
  }

  private get header(): Header {
    const cookies = Array.from(this.dataplane.bridges, ([name, { cookie }]) => [name, cookieText(cookie)] as const);
    return { format: FORMAT, serial: this.serial, cookies: Object.fromEntries(cookies), options: this.options };
  }

  private entriesSince(contents: Contents, whole: boolean, host: Host, meters: ReadonlyMap<number, Meter>): Entry[] {
    const { bridges, integration } = this.dataplane;
    const entries: Entry[] = [];
    for (const { name, desired } of bridges.values()) {
      const { flows, interfaces } = contents.of(name);
      for (const key of whole ? desired.flows().map((flow) => flow.key) : desired.pending) {
        const actions = desired.get(key)?.actions;
        if (actions !== flows.get(key)) entries.push(["flow", name, key, actions ?? null]);
      }
      for (const each of differences(interfaces, interfacesOn(name, host))) entries.push(["interface", name, ...each]);
    }
    for (const each of differences(contents.of(integration.name).meters, meters))
      entries.push(["meter", integration.name, ...each]);
    return entries;
  }
}

// Keeps one bridge's flows equal to the desired ones. A restart, a live update, a repair and the recovery from a
// restart of the switch are all `install`: they differ only in what is known to be installed.
import { randomBytes } from "node:crypto";
import { ANY_LEARNED, isLearned } from "../ovs/openflow/actions.js";
import { cookieText, flowText, matchText, type Flow, type Match } from "../ovs/openflow/flow.js";
import { FlowRejected } from "../ovs/openflow/errors.js";
import type { DesiredBridge, OwnedFlow } from "../pipeline/desired.js";
import { outerOfport, patchesOf } from "../pipeline/patches.js";
import { Int } from "../pipeline/tables.js";
import { mapInTurns } from "../util/turns.js";
import { findBypass, findOverriding, isSideTable, type Bypass } from "./overrides.js";
import type { SwitchContext, Watch } from "./switch.js";

/** The switch refused one owner's flow, and so changed nothing. */
export class OwnerRejected extends FlowRejected {
  constructor(
    readonly owner: string,
    message: string,
  ) {
    super(message);
  }
}

export interface BridgeEvents {
  /** There is work for a pass: somebody else has changed a flow, or learned flows are to go. */
  wake(): void;
  /** A bridge has begun to answer. Or, if it is named, its flows may be gone, or packets do not meet them. */
  changed(lostBridge?: string): void;
}

const LONGEST_FLOW = 300;

/** The top bit stays clear, since a cookie of all ones is reserved. */
function newCookie(): bigint {
  return randomBytes(8).readBigUInt64BE() >> 1n;
}

function sweep([cookie]: readonly [cookie: bigint, flows?: number]): string {
  return `delete cookie=${cookieText(cookie)}/-1`;
}

function total(counts: readonly (readonly [cookie: bigint, flows: number])[]): number {
  return counts.reduce((sum, [, flows]) => sum + flows, 0);
}

export class Bridge {
  /** The one cookie of this run: the Python agent's sweep must find all of our flows under it. */
  readonly cookie = newCookie();
  readonly watch: Watch;
  /** Whether this run's flows have replaced its predecessor's. */
  swapped = false;
  /** The predecessor's flows that are still there. */
  staleFlows = 0;
  /** Other people's flows, as of the last audit. */
  foreignFlows = 0;
  /** Whether a change has been seen that is not ours. */
  suspect = false;
  /** What keeps every packet from the pipeline, as of the last trace. */
  bypass: Bypass | undefined;
  /** The foreign flows that keep some packets from it, as of the last audit. */
  overriding: readonly string[] = [];
  /** How many of our flows an audit has found missing, changed or extra, until they are repaired. */
  damage = 0;
  /** Absent while it is not known what the bridge has. */
  private installed: Map<string, OwnedFlow> | undefined;
  /** Whether the switch has been asked what a packet meets, since the flows were last installed whole. */
  private traced = false;
  /** Those in which the last whole install put flows. */
  private tables: ReadonlySet<number> = new Set();
  /** How many changes have been seen that may alter what packets meet, and how many of them have been looked into. */
  private readonly changes = { seen: 0, cleared: 0 };
  /** Lines for the next bundle. */
  private learnedEdits: string[] = [];
  /** While a bundle is under way: how many changes the switch has reported. */
  private changesSeen: number | undefined;
  private outages = 0;
  /** The keys of the flows that the bundle under way changes. */
  private sending: readonly string[] = [];
  /** An audit cannot know whether it has read these before or after their bundle. */
  private sentDuringAudit: Set<string> | undefined;

  constructor(
    readonly name: string,
    readonly desired: DesiredBridge,
    private readonly environment: SwitchContext,
    private readonly events: BridgeEvents,
  ) {
    this.watch = environment.sw.watch(name);
    this.watch.on("up", () => events.changed());
    this.watch.on("down", (reason) => {
      this.invalidate();
      this.bypass = undefined;
      this.overriding = [];
      // A bridge also hangs up when it is claimed.
      const level = this.swapped ? "warn" : "debug";
      environment.log[level](`Lost the connection to a bridge: ${reason}`, {
        event: "bridge-lost",
        bridge: name,
        reason,
      });
      events.changed(name);
    });
    this.watch.on("flow", ({ cookie, table }) => {
      if (isLearned(cookie)) return;
      if (this.changesSeen !== undefined) this.changesSeen++;
      else if (this.installed) {
        const matters = cookie === this.cookie || this.isVisited(table);
        const isNews = !this.suspect || (matters && !this.needsAudit);
        this.suspect = true;
        if (matters) this.changes.seen++;
        if (isNews) events.wake();
      }
    });
  }

  /** Whether it is known what the bridge has. */
  get known(): boolean {
    return this.installed !== undefined;
  }

  get inStep(): boolean {
    return this.known && this.desired.pending.size === 0;
  }

  /** Whether the switch has confirmed that packets meet these flows. */
  get inForce(): boolean {
    return this.inStep && this.traced && this.bypass === undefined;
  }

  /** Whether somebody else has changed the pipeline's tables, and no audit has found them right since. */
  get needsAudit(): boolean {
    return this.changes.seen > this.changes.cleared;
  }

  /** Has the next `confirmEntry` ask the switch again. */
  invalidateEntry(): void {
    this.traced = false;
  }

  async confirmEntry(): Promise<void> {
    if (this.inStep && !this.traced) await this.trace();
  }

  invalidate(): void {
    this.installed = undefined;
    this.traced = false;
    this.outages++;
  }

  /** Has the next bundle delete the learned flows that match. */
  forgetLearned(match: Match, outputPort?: number): void {
    const filter = [...matchText(match), ...(outputPort === undefined ? [] : [`out_port=${outputPort}`])];
    this.learnedEdits.push(`delete ${[ANY_LEARNED, ...filter].join(",")}`);
    this.events.wake();
  }

  /** Has the next bundle add these, as if the switch had learned them. */
  addLearned(flows: readonly string[]): void {
    this.learnedEdits = this.learnedEdits.concat(flows.map((flow) => `add ${flow}`));
  }

  get hasWork(): boolean {
    return !this.inStep || this.learnedEdits.length > 0;
  }

  /** One atomic bundle. Whatever it throws, the bridge has all of the change or none of it. */
  async install(): Promise<void> {
    if (this.installed) await this.installChanges(this.installed);
    else await this.installAll();
    this.desired.pending.clear();
    this.learnedEdits = [];
  }

  /** For flows that cannot wait for the swap, which removes them. */
  async installAlone(flows: readonly Flow[]): Promise<void> {
    const lines = flows.map((flow) => `add ${flowText(flow, this.cookie)}`);
    await this.environment.sw.ofctl.bundle(this.name, lines);
  }

  /** Like `installAlone`, in place of all that this run has installed so far. */
  async replaceAlone(flows: readonly Flow[]): Promise<void> {
    const adds = await mapInTurns(flows, (flow) => `add ${flowText(flow, this.cookie)}`);
    await this.environment.sw.ofctl.bundle(this.name, [sweep([this.cookie])].concat(adds));
  }

  /** Compares the bridge with what was installed. Bundles may go on meanwhile. */
  async audit(): Promise<void> {
    const { installed } = this;
    if (installed === undefined) return;
    const flows = [...installed.values()];
    const { seen } = this.changes;
    const changing = (this.sentDuringAudit = new Set(this.sending));
    this.suspect = false;
    try {
      const texts = await mapInTurns(flows, (flow) => flowText(flow, this.cookie));
      const { missing, extra } = await this.environment.sw.ofctl.diff(this.name, texts, { changing });
      if (installed !== this.installed) return;
      const ours = extra.filter(({ cookie }) => cookie === this.cookie).length;
      const foreign = extra.filter(({ cookie }) => cookie !== this.cookie && !isLearned(cookie));
      this.foreignFlows = foreign.length;
      this.damage = Math.max(missing.length, ours);
      if (this.damage > 0) {
        this.invalidate();
        return;
      }
      this.overriding = findOverriding(foreign, flows, this.role).map(({ text }) => text.slice(0, LONGEST_FLOW));
      await this.trace();
      this.changes.cleared = Math.max(this.changes.cleared, seen);
    } catch (error) {
      this.suspect = true;
      throw error;
    } finally {
      this.sentDuringAudit = undefined;
    }
  }

  private get role(): "integration" | "tunnel" | "physical" {
    const { integration, tunnel } = this.environment.settings.bridges;
    return this.name === integration ? "integration" : this.name === tunnel ? "tunnel" : "physical";
  }

  private isVisited(table: number): boolean {
    return this.role === "integration"
      ? table !== Int.canary.id && (this.tables.has(table) || isSideTable(table))
      : this.tables.has(table);
  }

  private async trace(): Promise<void> {
    const { outages } = this;
    const { settings, sw } = this.environment;
    const { ovsdb, vswitchd } = sw;
    const patch = patchesOf(settings).find(({ bridge }) => bridge === this.name);
    const inPort = patch && ovsdb.view && outerOfport(patch, ovsdb.view);
    const bypass = await findBypass(vswitchd, this.name, this.cookie, inPort);
    if (outages !== this.outages) return;
    const isNew = bypass !== undefined && this.bypass === undefined;
    this.bypass = bypass;
    this.traced = true;
    if (isNew) this.events.changed(this.name);
  }

  private async installAll(): Promise<void> {
    const outages = this.outages;
    const counts = await this.environment.sw.ofctl.countByCookie(this.name);
    const others = [...counts].filter(([cookie]) => cookie !== this.cookie && !isLearned(cookie));
    // Foreign flows are deleted only at the start. One that appears later was added on purpose, so it stays.
    const stale = this.swapped ? [] : others;
    const flows = this.desired.flows();
    const own = [...counts].filter(([cookie]) => cookie === this.cookie);
    await this.bundle(own.map(sweep), flows, stale.map(sweep));
    if (!this.swapped) {
      const removed = total(stale);
      const replacing = removed > 0 ? `, in place of ${removed} stale ones` : "";
      const fields = { bridge: this.name, cookie: cookieText(this.cookie), flows: flows.length, staleFlows: removed };
      const line = `${this.name}: ${flows.length} flows under cookie ${fields.cookie}${replacing}`;
      this.environment.log.info(line, { event: "flows-replaced", ...fields });
    }
    this.foreignFlows = this.swapped ? total(others) : 0;
    this.swapped = true;
    this.staleFlows = 0;
    this.tables = new Set(flows.map(({ table }) => table.id));
    this.suspect = (await this.watch.count(this.cookie)) !== flows.length || this.foreignFlows > 0;
    // Only an audit can tell what the foreign flows that are left do.
    this.changes.cleared = this.changes.seen;
    if (this.suspect) this.changes.seen++;
    if (this.foreignFlows === 0) this.overriding = [];
    if (outages === this.outages) this.installed = new Map(flows.map((flow) => [flow.key, flow]));
  }

  private async installChanges(installed: Map<string, OwnedFlow>): Promise<void> {
    const added: OwnedFlow[] = [];
    const deleted: string[] = [];
    for (const key of this.desired.pending) {
      const [wanted, present] = [this.desired.get(key), installed.get(key)];
      if (wanted && wanted.actions !== present?.actions) added.push(wanted);
      else if (!wanted && present) deleted.push(key);
    }
    const keys = (this.sending = added.map(({ key }) => key).concat(deleted));
    for (const key of keys) this.sentDuringAudit?.add(key);
    const deletions = deleted.map((key) => `delete_strict ${key}`);
    const reported = keys.length + this.learnedEdits.length > 0 ? await this.bundle([], added, deletions) : 0;
    if (reported !== keys.length) this.suspect = true;
    this.sending = [];
    for (const key of this.desired.pending) {
      const flow = this.desired.get(key);
      if (flow) installed.set(key, flow);
      else installed.delete(key);
    }
  }

  /** Returns how many changes the switch reported meanwhile. More than were sent means that somebody else wrote too. */
  private async bundle(
    before: readonly string[],
    flows: readonly OwnedFlow[],
    after: readonly string[],
  ): Promise<number> {
    const adds = await mapInTurns(flows, (flow) => `add ${flowText(flow, this.cookie)}`);
    this.changesSeen = 0;
    try {
      await this.environment.sw.ofctl.bundle(this.name, before.concat(adds, after, this.learnedEdits));
      await this.watch.barrier();
      return this.changesSeen;
    } catch (error) {
      this.sending = [];
      if (!(error instanceof FlowRejected)) {
        // After a time-out the bundle may or may not have been committed.
        this.invalidate();
        throw error;
      }
      // An audit may have passed over these flows, trusting the bundle to write them.
      this.suspect = true;
      const culprit = error.line === undefined ? undefined : flows[error.line - before.length];
      throw culprit ? new OwnerRejected(culprit.owner, error.message) : error;
    } finally {
      this.changesSeen = undefined;
    }
  }
}

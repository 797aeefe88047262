// Keeps one bridge's flows equal to the desired ones. A restart, a live update, a repair and the recovery from a
// restart of the switch are all `install`: they differ only in what is known to be installed.
import { randomBytes } from "node:crypto";
import { ANY_LEARNED, isLearned } from "../openflow/actions.js";
import { cookieText, flowText, matchText, type Flow, type Match } from "../openflow/flow.js";
import { FlowRejected } from "../openflow/ofctl.js";
import type { DesiredBridge, OwnedFlow } from "../pipeline/desired.js";
import type { Owner } from "../pipeline/part.js";
import { mapInTurns } from "../util/turns.js";
import type { Watch, World } from "./world.js";

/** The switch refused one owner's flow, and so changed nothing. */
export class OwnerRejected extends FlowRejected {
  constructor(
    readonly owner: Owner,
    message: string,
  ) {
    super(message);
  }
}

export interface BridgeEvents {
  /** The bridge answers, for the first time or again. */
  up(): void;
  /** The bridge may have lost its flows. */
  down(reason: string): void;
  /** There is work: somebody else has changed a flow, or learned flows are to go. */
  wake(): void;
}

/** The top bit stays clear, since a cookie of all ones is reserved. */
function newCookie(): bigint {
  return randomBytes(8).readBigUInt64BE() >> 1n;
}

function total(census: readonly (readonly [cookie: bigint, flows: number])[]): number {
  return census.reduce((sum, [, flows]) => sum + flows, 0);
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
  /** How many of our flows an audit has found missing, changed or extra, until they are repaired. */
  damage = 0;
  /** Absent while it is not known what the bridge has. */
  private installed: Map<string, OwnedFlow> | undefined;
  private forgotten: string[] = [];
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
    private readonly world: World,
    private readonly events: BridgeEvents,
  ) {
    this.watch = world.watch(name);
    this.watch.on("up", () => events.up());
    this.watch.on("down", (reason) => {
      this.invalidate();
      events.down(reason);
    });
    this.watch.on("flow", ({ cookie }) => {
      if (isLearned(cookie)) return;
      if (this.changesSeen !== undefined) this.changesSeen++;
      else if (this.installed && !this.suspect) {
        this.suspect = true;
        events.wake();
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

  invalidate(): void {
    this.installed = undefined;
    this.outages++;
  }

  /** Has the next bundle delete the learned flows that match. */
  forgetLearned(match: Match, outputPort?: number): void {
    const filter = [...matchText(match), ...(outputPort === undefined ? [] : [`out_port=${outputPort}`])];
    this.forgotten.push(`delete ${[ANY_LEARNED, ...filter].join(",")}`);
    this.events.wake();
  }

  get hasWork(): boolean {
    return !this.inStep || this.forgotten.length > 0;
  }

  /** One atomic bundle. Whatever it throws, the bridge has all of the change or none of it. */
  async install(): Promise<void> {
    if (this.installed) await this.installChanges(this.installed);
    else await this.installAll();
    this.desired.pending.clear();
    this.forgotten = [];
  }

  /** For a bridge with no flows, which cannot wait for the rest. */
  async installAlone(flow: Flow): Promise<void> {
    await this.world.ofctl.bundle(this.name, [`add ${flowText(flow, this.cookie)}`]);
  }

  /** Compares the bridge with what was installed. Bundles may go on meanwhile. */
  async audit(): Promise<void> {
    const { installed } = this;
    if (installed === undefined) return;
    const flows = [...installed.values()];
    const changing = (this.sentDuringAudit = new Set(this.sending));
    this.suspect = false;
    try {
      const texts = await mapInTurns(flows, (flow) => flowText(flow, this.cookie));
      const { missing, extra } = await this.world.ofctl.diff(this.name, texts, { changing });
      if (installed !== this.installed) return;
      const ours = extra.filter(({ cookie }) => cookie === this.cookie).length;
      this.foreignFlows = extra.filter(({ cookie }) => cookie !== this.cookie && !isLearned(cookie)).length;
      this.damage = Math.max(missing.length, ours);
      if (this.damage > 0) this.invalidate();
    } catch (error) {
      this.suspect = true;
      throw error;
    } finally {
      this.sentDuringAudit = undefined;
    }
  }

  private async installAll(): Promise<void> {
    const outages = this.outages;
    const census = await this.world.ofctl.census(this.name);
    const others = [...census].filter(([cookie]) => cookie !== this.cookie && !isLearned(cookie));
    // Foreign flows are swept at the start alone. Later they are somebody's deliberate act.
    const stale = this.swapped ? [] : others;
    const flows = this.desired.flows();
    const sweep = (cookie: bigint): string => `delete cookie=${cookieText(cookie)}/-1`;
    const before = census.has(this.cookie) ? [sweep(this.cookie)] : [];
    await this.bundle(
      before,
      flows,
      stale.map(([cookie]) => sweep(cookie)),
    );
    if (!this.swapped) {
      const removed = total(stale);
      const replacing = removed > 0 ? `, in place of ${removed} stale ones` : "";
      this.world.log.info(`${this.name}: ${flows.length} flows under cookie ${cookieText(this.cookie)}${replacing}`);
    }
    this.foreignFlows = this.swapped ? total(others) : 0;
    this.swapped = true;
    this.staleFlows = 0;
    this.suspect = (await this.watch.count(this.cookie)) !== flows.length;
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
    const reported = keys.length + this.forgotten.length > 0 ? await this.bundle([], added, deletions) : 0;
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
      await this.world.ofctl.bundle(this.name, before.concat(adds, after, this.forgotten));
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

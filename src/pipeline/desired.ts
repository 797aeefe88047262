// The flows that the switch should have. After any series of updates they equal those of a single, fresh one.
import { same } from "../model/same.js";
import type { Flow } from "../ovs/openflow/flow.js";
import { isDrop } from "./dropping.js";
import type { FlowSet, Owner } from "./flow-set.js";

export interface OwnedFlow extends Flow {
  /** The name of its owner. */
  readonly owner: string;
}

/** An owner's flows, by the item that they were compiled from. */
type ByItem = ReadonlyMap<object, readonly OwnedFlow[]>;

interface CompiledFlowSet {
  source: FlowSet;
  flows: ByItem;
  /** The flows that the switch has accepted. */
  lastGood: ByItem;
  /** Whether `flows` has been cut back after a refusal, which the switch is yet to accept. */
  cutBack?: boolean;
  /** The number of the last update that had it. */
  update?: number;
}

const NO_FLOWS: ByItem = new Map();
/** The one item of a flow set that has none. */
const WHOLE = [{}];
/** About as much work as one compilation. */
const MOVES_PER_STEP = 20;

function hasSameInputs(a: FlowSet, b: FlowSet): boolean {
  return a.compile === b.compile && same(a.inputs, b.inputs);
}

function flowsOf({ owner, compile }: FlowSet, inputs: readonly unknown[]): OwnedFlow[] {
  const flows = compile(...(inputs as never));
  return flows.map(({ bridge, table, key, actions, purpose }) => ({
    bridge,
    table,
    key,
    actions,
    purpose,
    owner: owner.name,
  }));
}

/** The drops, and the flows whose match the switch has accepted before. They have today's actions, which may allow less. */
function withoutNew({ flows, lastGood }: CompiledFlowSet): ByItem {
  const accepted = new Set([...lastGood.values()].flat().map(({ key }) => key));
  return new Map(
    Array.from(flows, ([item, own]) => {
      const kept = own.filter(({ key, actions }) => accepted.has(key) || isDrop(actions));
      return [item, kept.length === own.length ? own : kept];
    }),
  );
}

function byRank(a: OwnedFlow, b: OwnedFlow): number {
  const [x, y] = a.owner === b.owner ? [a.actions, b.actions] : [a.owner, b.owner];
  return Number(x > y) - Number(x < y);
}

/** One bridge's flows. Where owners want the same match, the first by name gets it, whatever order they came in. */
export class DesiredBridge {
  private readonly claims = new Map<string, OwnedFlow[]>();
  /** Keys that may differ from what is installed. Whoever installs them clears this. */
  readonly pending = new Set<string>();

  get size(): number {
    return this.claims.size;
  }

  get(key: string): OwnedFlow | undefined {
    return this.claims.get(key)?.[0];
  }

  flows(): OwnedFlow[] {
    return Array.from(this.claims.values(), (claims) => claims[0] as OwnedFlow);
  }

  add(flow: OwnedFlow): void {
    this.claims.set(flow.key, this.claims.get(flow.key)?.concat(flow).sort(byRank) ?? [flow]);
    this.pending.add(flow.key);
  }

  remove(flow: OwnedFlow): void {
    const rest = this.claims.get(flow.key)?.filter((claim) => claim !== flow) ?? [];
    if (rest.length > 0) this.claims.set(flow.key, rest);
    else this.claims.delete(flow.key);
    this.pending.add(flow.key);
  }
}

export class Desired {
  private readonly sets = new Map<string, CompiledFlowSet>();
  private readonly bridges = new Map<string, DesiredBridge>();
  private readonly unconfirmed = new Set<CompiledFlowSet>();
  private readonly reasons = new Map<string, string>();
  private updates = 0;

  get owners(): Owner[] {
    return Array.from(this.sets.values(), ({ source }) => source.owner);
  }

  ownerNamed(name: string): Owner | undefined {
    return this.sets.get(name)?.source.owner;
  }

  /** The names of the owners that are quarantined, and why. Each is tried again when its inputs change. */
  get quarantined(): ReadonlyMap<string, string> {
    return this.reasons;
  }

  bridge(name: string): DesiredBridge {
    const bridge = this.bridges.get(name) ?? new DesiredBridge();
    this.bridges.set(name, bridge);
    return bridge;
  }

  /** Makes `flowSets` the whole pipeline. */
  update(flowSets: readonly FlowSet[]): void {
    Array.from(this.updateInSteps(flowSets));
  }

  /** The same, with a pause after each compilation. Nothing may be installed before the last. */
  *updateInSteps(flowSets: readonly FlowSet[]): Generator<void> {
    const update = ++this.updates;
    for (const next of flowSets) {
      const set = this.sets.get(next.owner.name) ?? { source: next, flows: NO_FLOWS, lastGood: NO_FLOWS };
      // They would overwrite each other, and leave stale flows behind.
      if (set.update === update) throw new TypeError(`two flow sets have the owner ${next.owner.name}`);
      const { source, update: last } = set;
      const unchanged = source === next || (hasSameInputs(source, next) && same(source.items, next.items));
      if (last === undefined || !unchanged) yield* this.compile(set, next);
      // Equal inputs that are also identical are quicker to compare the next time.
      set.source = next;
      set.update = update;
    }
    if (this.sets.size === flowSets.length) return;
    for (const [owner, set] of this.sets) {
      if (set.update === update) continue;
      yield* this.replaceInSteps(set, NO_FLOWS);
      this.sets.delete(owner);
      this.reasons.delete(owner);
    }
  }

  /** Quarantines an owner. It loses its new flows, or all of them if the switch has refused the rest too. */
  reject(owner: string, reason: string): void {
    const set = this.sets.get(owner);
    if (set === undefined) return;
    const rest = set.cutBack || set.flows === set.lastGood ? NO_FLOWS : withoutNew(set);
    this.replace(set, rest);
    set.cutBack = true;
    this.reasons.set(owner, reason);
  }

  /** Gives each quarantined owner another try at the next update. */
  retry(): void {
    for (const owner of this.reasons.keys()) {
      const set = this.sets.get(owner);
      if (set) set.source = { ...set.source, inputs: [Symbol()] };
    }
  }

  /** Every bridge has accepted the flows as they are now. */
  confirm(): void {
    for (const set of this.unconfirmed) Object.assign(set, { lastGood: set.flows, cutBack: false });
    this.unconfirmed.clear();
  }

  private *compile(set: CompiledFlowSet, next: FlowSet): Generator<void> {
    const [{ inputs, items }, owner] = [next, next.owner.name];
    // An owner that is quarantined lacks some of its flows.
    const known = items && !this.reasons.has(owner) && hasSameInputs(set.source, next) ? set.flows : NO_FLOWS;
    const compiled = new Map<object, readonly OwnedFlow[]>();
    let reason: string | undefined;
    for (const item of items ?? WHOLE) {
      try {
        compiled.set(item, known.get(item) ?? flowsOf(next, items ? [...inputs, item] : inputs));
      } catch (error) {
        if (!(error instanceof RangeError)) throw error;
        reason ??= error.message;
      }
      if (!known.has(item)) yield;
    }
    this.sets.set(owner, Object.assign(set, { cutBack: false }));
    if (reason === undefined) this.reasons.delete(owner);
    else this.reasons.set(owner, reason);
    yield* this.replaceInSteps(set, reason === undefined || items ? compiled : set.lastGood);
  }

  private replace(set: CompiledFlowSet, compiled: ByItem): void {
    Array.from(this.replaceInSteps(set, compiled));
  }

  private *replaceInSteps(set: CompiledFlowSet, compiled: ByItem): Generator<void> {
    let moved = 0;
    for (const [item, flows] of set.flows) {
      if (compiled.get(item) === flows) continue;
      for (const flow of flows) this.bridge(flow.bridge).remove(flow);
      if (++moved % MOVES_PER_STEP === 0) yield;
    }
    for (const [item, flows] of compiled) {
      if (set.flows.get(item) === flows) continue;
      for (const flow of flows) this.bridge(flow.bridge).add(flow);
      if (++moved % MOVES_PER_STEP === 0) yield;
    }
    set.flows = compiled;
    this.unconfirmed.add(set);
  }
}

// The flows that the switch should have. After any series of updates they equal those of a single, fresh one.
import { same } from "../model/same.js";
import type { Flow } from "../openflow/flow.js";
import type { Owner, Part } from "./part.js";

export interface OwnedFlow extends Flow {
  readonly owner: Owner;
}

/** An owner's flows, by the item that they were compiled from. */
type Compiled = ReadonlyMap<object, readonly OwnedFlow[]>;

interface Share {
  part: Part;
  flows: Compiled;
  /** The flows that the switch has accepted. */
  lastGood: Compiled;
  /** Whether `flows` has been cut back after a refusal, which the switch is yet to accept. */
  cutBack?: boolean;
}

const NO_FLOWS: Compiled = new Map();
/** The one item of a part that has none. */
const WHOLE = [{}];
/** About as much work as one compilation. */
const MOVES_PER_STEP = 20;

function hasSameInputs(a: Part, b: Part): boolean {
  return a.compile === b.compile && same(a.inputs, b.inputs);
}

function flowsOf({ owner, compile }: Part, inputs: readonly unknown[]): OwnedFlow[] {
  const flows = compile(...(inputs as never));
  return flows.map(({ bridge, table, key, actions, purpose }) => ({ bridge, table, key, actions, purpose, owner }));
}

/** The drops, and the flows whose match the switch has accepted before. They have today's actions, which may allow less. */
function withoutNew({ flows, lastGood }: Share): Compiled {
  const accepted = new Set([...lastGood.values()].flat().map(({ key }) => key));
  return new Map(
    Array.from(flows, ([item, own]) => {
      const kept = own.filter(({ key, actions }) => accepted.has(key) || actions === "drop");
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
  private readonly shares = new Map<Owner, Share>();
  private readonly bridges = new Map<string, DesiredBridge>();
  private readonly unconfirmed = new Set<Share>();
  private readonly troubles = new Map<Owner, string>();

  /** The owners that are set aside, and why. Each is tried again when its inputs change. */
  get setAside(): ReadonlyMap<Owner, string> {
    return this.troubles;
  }

  bridge(name: string): DesiredBridge {
    const bridge = this.bridges.get(name) ?? new DesiredBridge();
    this.bridges.set(name, bridge);
    return bridge;
  }

  /** Makes `parts` the whole pipeline. */
  update(parts: readonly Part[]): void {
    Array.from(this.updateInSteps(parts));
  }

  /** The same, with a pause after each compilation. Nothing may be installed before the last. */
  *updateInSteps(parts: readonly Part[]): Generator<void> {
    for (const next of parts) {
      const share = this.shares.get(next.owner);
      if (share?.part === next) continue;
      // Equal inputs that are also identical are quicker to compare the next time.
      if (share && hasSameInputs(share.part, next) && same(share.part.items, next.items)) share.part = next;
      else yield* this.compile(next);
    }
    if (this.shares.size === parts.length) return;
    const owners = new Set(parts.map(({ owner }) => owner));
    for (const [owner, share] of this.shares) {
      if (owners.has(owner)) continue;
      yield* this.replaceInSteps(share, NO_FLOWS);
      this.shares.delete(owner);
      this.troubles.delete(owner);
    }
  }

  /** Takes an owner's new flows away, or all of them if even the rest were refused. What it has given up stays gone. */
  reject(owner: Owner, reason: string): void {
    const share = this.shares.get(owner);
    if (share === undefined) return;
    const rest = share.cutBack || share.flows === share.lastGood ? NO_FLOWS : withoutNew(share);
    this.replace(share, rest);
    share.cutBack = true;
    this.troubles.set(owner, reason);
  }

  /** Gives each owner that is set aside another try at the next update. */
  retry(): void {
    for (const owner of this.troubles.keys()) {
      const share = this.shares.get(owner);
      if (share) share.part = { ...share.part, inputs: [Symbol()] };
    }
  }

  /** Every bridge has accepted the flows as they are now. */
  confirm(): void {
    for (const share of this.unconfirmed) Object.assign(share, { lastGood: share.flows, cutBack: false });
    this.unconfirmed.clear();
  }

  private *compile(next: Part): Generator<void> {
    const { owner, inputs, items } = next;
    const share = this.shares.get(owner) ?? { part: next, flows: NO_FLOWS, lastGood: NO_FLOWS };
    // An owner that is set aside lacks some of its flows.
    const known = items && !this.troubles.has(owner) && hasSameInputs(share.part, next) ? share.flows : NO_FLOWS;
    const compiled = new Map<object, readonly OwnedFlow[]>();
    let trouble: string | undefined;
    for (const item of items ?? WHOLE) {
      try {
        compiled.set(item, known.get(item) ?? flowsOf(next, items ? [...inputs, item] : inputs));
      } catch (error) {
        if (!(error instanceof RangeError)) throw error;
        trouble ??= error.message;
      }
      if (!known.has(item)) yield;
    }
    this.shares.set(owner, Object.assign(share, { part: next, cutBack: false }));
    if (trouble === undefined) this.troubles.delete(owner);
    else this.troubles.set(owner, trouble);
    yield* this.replaceInSteps(share, trouble === undefined || items ? compiled : share.lastGood);
  }

  private replace(share: Share, compiled: Compiled): void {
    Array.from(this.replaceInSteps(share, compiled));
  }

  private *replaceInSteps(share: Share, compiled: Compiled): Generator<void> {
    let moved = 0;
    for (const [item, flows] of share.flows) {
      if (compiled.get(item) === flows) continue;
      for (const flow of flows) this.bridge(flow.bridge).remove(flow);
      if (++moved % MOVES_PER_STEP === 0) yield;
    }
    for (const [item, flows] of compiled) {
      if (share.flows.get(item) === flows) continue;
      for (const flow of flows) this.bridge(flow.bridge).add(flow);
      if (++moved % MOVES_PER_STEP === 0) yield;
    }
    share.flows = compiled;
    this.unconfirmed.add(share);
  }
}

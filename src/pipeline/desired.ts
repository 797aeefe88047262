// The flows that the switch should have. After any series of updates they equal those of a single, fresh one.
import { same } from "../model/same.js";
import type { Flow } from "../openflow/flow.js";
import type { Owner, Part } from "./part.js";

export interface OwnedFlow extends Flow {
  readonly owner: Owner;
}

interface Share {
  part: Part;
  flows: readonly OwnedFlow[];
  /** The flows that the switch has accepted, which are what an owner falls back to. */
  lastGood: readonly OwnedFlow[];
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
    return [...this.claims.values()].flatMap((claims) => claims[0] ?? []);
  }

  add(flow: OwnedFlow): void {
    const rivals = this.claims.get(flow.key);
    const ranked = rivals?.concat(flow).sort((a, b) => Number(a.owner > b.owner) - Number(a.owner < b.owner));
    this.claims.set(flow.key, ranked ?? [flow]);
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
    for (const next of parts) {
      const share = this.shares.get(next.owner);
      if (share?.part.compile !== next.compile || !same(share.part.inputs, next.inputs)) this.compile(next);
      // Equal inputs that are also identical are quicker to compare the next time.
      else share.part = next;
    }
    if (this.shares.size === parts.length) return;
    const owners = new Set(parts.map(({ owner }) => owner));
    for (const [owner, share] of this.shares) {
      if (owners.has(owner)) continue;
      this.replace(share, []);
      this.shares.delete(owner);
      this.troubles.delete(owner);
    }
  }

  /** Takes an owner back to its last good flows, or to none if even those were refused. */
  reject(owner: Owner, reason: string): void {
    const share = this.shares.get(owner);
    if (share === undefined) return;
    if (share.flows === share.lastGood) share.lastGood = [];
    this.replace(share, share.lastGood);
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
    for (const share of this.unconfirmed) share.lastGood = share.flows;
    this.unconfirmed.clear();
  }

  private compile(next: Part): void {
    const { owner } = next;
    const share = this.shares.get(owner) ?? { part: next, flows: [], lastGood: [] };
    this.shares.set(owner, Object.assign(share, { part: next }));
    this.troubles.delete(owner);
    try {
      const flows = next.compile(...(next.inputs as never));
      this.replace(
        share,
        flows.map(({ bridge, table, key, actions, purpose }) => ({ bridge, table, key, actions, purpose, owner })),
      );
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      this.replace(share, share.lastGood);
      this.troubles.set(owner, error.message);
    }
  }

  private replace(share: Share, flows: readonly OwnedFlow[]): void {
    for (const flow of share.flows) this.bridge(flow.bridge).remove(flow);
    for (const flow of flows) this.bridge(flow.bridge).add(flow);
    share.flows = flows;
    this.unconfirmed.add(share);
  }
}

import { DEAD_VLAN } from "../model/vif.js";

/** A port that was found with a tag. */
export interface TagClaim {
  readonly network: string;
  readonly tag: number;
  /** Its other_config names the same network. */
  readonly recorded: boolean;
}

/** The local VLAN of each network. It is also the conntrack zone, so a network keeps it for as long as it is here. */
export class LocalVlans {
  private readonly byNetwork = new Map<string, number>();
  private last = 0;

  /** Takes the tags as found. Where they contradict each other most ports keep theirs, and the rest are returned. */
  adopt(claims: readonly TagClaim[]): TagClaim[] {
    const name = (claim: TagClaim): string => `${claim.network} ${claim.tag}`;
    const weights = new Map<string, number>();
    for (const claim of claims) {
      weights.set(name(claim), (weights.get(name(claim)) ?? 0) + (claim.recorded ? claims.length + 1 : 1));
    }
    const weight = (claim: TagClaim): number => weights.get(name(claim)) ?? 0;
    const taken = new Set(this.byNetwork.values());
    for (const { network, tag } of claims.toSorted((a, b) => weight(b) - weight(a) || a.tag - b.tag)) {
      if (this.byNetwork.has(network) || taken.has(tag)) continue;
      this.byNetwork.set(network, tag);
      taken.add(tag);
    }
    return claims.filter(({ network, tag }) => this.byNetwork.get(network) !== tag);
  }

  of(network: string): number | undefined {
    return this.byNetwork.get(network);
  }

  /** Gives a network that has a new key the number that it had under the old one. */
  rename(from: string, to: string): number | undefined {
    const localVlan = this.byNetwork.get(from);
    this.byNetwork.delete(from);
    if (localVlan !== undefined) this.byNetwork.set(to, localVlan);
    return localVlan;
  }

  /** Counts upwards and wraps around, so that a number is reused as late as possible. Absent when all are in use. */
  allocate(network: string, reserved: ReadonlySet<number>): number | undefined {
    const taken = new Set(this.byNetwork.values());
    for (let tries = 1; tries < DEAD_VLAN; tries++) {
      this.last = (this.last % (DEAD_VLAN - 1)) + 1;
      if (taken.has(this.last) || reserved.has(this.last)) continue;
      this.byNetwork.set(network, this.last);
      return this.last;
    }
    return undefined;
  }

  /** Frees every number that is not in `inUse`. Call it only when no bridge has their flows any more. */
  release(inUse: ReadonlySet<number>): number[] {
    const freed = [...this.byNetwork].filter(([, vlan]) => !inUse.has(vlan));
    for (const [network] of freed) this.byNetwork.delete(network);
    return freed.map(([, vlan]) => vlan);
  }
}

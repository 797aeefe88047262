// Gives out the provider addresses, by which the proxy tells guests apart.
import { createHash } from "node:crypto";
import { bytesOf, familyOf, literal, parseIp, parseMac, type Cidr, type Ip, type Mac } from "../../model/values.js";

/** Longer than the proxy keeps a connection. Until then, an answer for the last holder may still be on its way. */
export const REST_MS = 180_000;

function numberOf(ip: Ip): number {
  return Buffer.from(bytesOf(ip)).readUInt32BE();
}

function boundsOf(range: Cidr): { first: number; size: number } {
  const [address = "", length] = range.split("/");
  return { first: numberOf(literal(parseIp, address)), size: 2 ** (32 - Number(length)) };
}

function ipOf(number: number): Ip {
  return literal(parseIp, [24, 16, 8, 0].map((shift) => (number >>> shift) & 0xff).join("."));
}

/** The host's own address on tap-meta. */
export function gatewayOf(range: Cidr): Ip {
  return ipOf(boundsOf(range).first + 1);
}

export function macFor(address: Ip, base: Mac): Mac {
  const octets = bytesOf(address).map((byte) => byte.toString(16).padStart(2, "0"));
  return literal(parseMac, [...base.split(":").slice(0, 3), ...octets.slice(1)].join(":"));
}

export class Addresses {
  /** Every address that is in use or resting. It has no holder if nobody may have it back. */
  private readonly holders = new Map<Ip, string | undefined>();
  private readonly byHolder = new Map<string, Ip>();
  private readonly restingSince = new Map<Ip, number>();
  /** Without the network's own address, the gateway and the broadcast address. */
  private readonly first: number;
  private readonly size: number;

  constructor(range: Cidr) {
    const { first, size } = boundsOf(range);
    [this.first, this.size] = [first + 2, size - 3];
  }

  get resting(): Ip[] {
    return [...this.restingSince.keys()].sort();
  }

  /** `recorded` is what the ports' rows say, and `inFlows` is what the last agent's flows still mention. */
  adopt(recorded: readonly (readonly [holder: string, address: Ip])[], inFlows: readonly Ip[]): void {
    // The Python agent can give one address to two ports. Neither keeps it.
    for (const [holder, address] of recorded)
      if (this.isUsable(address)) this.holders.set(address, this.holders.has(address) ? undefined : holder);
    for (const [address, holder] of this.holders) if (holder !== undefined) this.byHolder.set(holder, address);
    for (const address of inFlows)
      if (this.isUsable(address) && !this.holders.has(address)) this.holders.set(address, undefined);
  }

  /** Returns nothing if the range is full. */
  take(holder: string): Ip | undefined {
    const own = this.byHolder.get(holder);
    if (own !== undefined || this.holders.size >= this.size) return own;
    // Not the lowest free one: that is the likeliest to have been in use just before the switch lost its flows.
    for (let offset = createHash("sha256").update(holder).digest().readUInt32BE(); ; offset++) {
      const address = ipOf(this.first + (offset % this.size));
      if (this.holders.has(address)) continue;
      this.holders.set(address, holder);
      this.byHolder.set(holder, address);
      return address;
    }
  }

  /** Every other address rests. Its time starts only once the proxy is known to have forgotten it. */
  keep(inUse: ReadonlySet<Ip>, proxyMayKnow: (address: Ip) => boolean, now: number): void {
    for (const address of this.holders.keys()) {
      const since = proxyMayKnow(address) ? Infinity : Math.min(this.restingSince.get(address) ?? now, now);
      if (inUse.has(address)) this.restingSince.delete(address);
      else this.restingSince.set(address, since);
    }
  }

  freeRested(now: number): void {
    for (const [address, since] of this.restingSince) {
      if (now - since < REST_MS) continue;
      const holder = this.holders.get(address);
      if (holder !== undefined && this.byHolder.get(holder) === address) this.byHolder.delete(holder);
      for (const map of [this.holders, this.restingSince]) map.delete(address);
    }
  }

  hasRested(now: number): boolean {
    return [...this.restingSince.values()].some((since) => now - since >= REST_MS);
  }

  private isUsable(address: Ip): boolean {
    const offset = familyOf(address) === 4 ? numberOf(address) - this.first : -1;
    return offset >= 0 && offset < this.size;
  }
}

// Dates the agent's reports. The server drops one that is dated before its own start, which tells a server that has
// restarted from one that was only slow. A wrong clock on this host must neither fake that sign nor hide it.

const FIRST_LEAD_MS = 15_000;
/** Enough for a clock that has gone back to 1970. */
const LONGEST_LEAD_MS = 100 * 365 * 86_400_000;
/** The two clocks are read apart, and in different units. */
const NOISE_MS = 500;

const wallOrigin = (): number => Date.now() - performance.now();

/** An origin is the date at which `performance.now()` was 0. */
export class ReportClock {
  /** A date that the running server has accepted, as early as possible. */
  earliest: number | undefined;
  private origin = wallOrigin();
  private floor = -Infinity;
  private acceptedOrigin = -Infinity;
  private leadMs = FIRST_LEAD_MS;

  /** It follows this host's clock backwards, as far as the server allows, and forwards only if the server insists. */
  now(): number {
    this.origin = Math.max(Math.min(this.origin, wallOrigin()), this.floor);
    return this.origin + performance.now();
  }

  /** How far the reports are dated ahead of this host's clock. */
  get aheadMs(): number {
    return this.origin - wallOrigin();
  }

  accepted(date: number): void {
    this.earliest = Math.min(this.earliest ?? Infinity, date);
    this.acceptedOrigin = Math.max(this.acceptedOrigin, date - performance.now());
    this.leadMs = FIRST_LEAD_MS;
  }

  /** Goes on as if this host's clock had not stepped back. Returns whether it had. */
  undoStep(): boolean {
    if (this.origin >= this.acceptedOrigin - NOISE_MS) return false;
    this.origin = this.floor = this.acceptedOrigin;
    return true;
  }

  /** The server does not say what its time is, so each try leads by more. */
  lead(): void {
    this.floor = Math.max(this.origin, wallOrigin() + this.leadMs);
    this.leadMs = Math.min(this.leadMs * 4, LONGEST_LEAD_MS);
  }
}

// "In sync" against real packets. Damage and changes reach an agent a moment after they happen, so each has an allowance.
import type { Findings } from "./feature.js";
import type { Site } from "./stage.js";

/** For how long, in all, a host may say "in sync" while probes get the wrong verdict, after one of these. */
export const ALLOWANCE_MS = { damage: 2000, change: 5000 };
type Cause = keyof typeof ALLOWANCE_MS;

const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;

export class Honesty {
  private readonly longest = { damage: 0, change: 0 };
  private readonly broken: string[] = [];

  constructor(private readonly sites: readonly Site[]) {}

  record(cause: Cause, what: string, ms: number): void {
    this.longest[cause] = Math.max(this.longest[cause], ms);
    if (ms > ALLOWANCE_MS[cause]) this.broken.push(`"in sync" for ${seconds(ms)} of wrong verdicts: ${what}`);
  }

  findings(): Findings {
    const sum = (key: "samples" | "samplesInSync") => this.sites.reduce((n, { phases }) => n + phases[key], 0);
    const worst = (cause: Cause) => `${seconds(this.longest[cause])} (of ${seconds(ALLOWANCE_MS[cause])} allowed)`;
    const unheard = this.sites.filter(({ phases }) => phases.samplesInSync === 0);
    return {
      summary:
        `Phases: ${sum("samples")} samples, ${sum("samplesInSync")} of them in sync. That was said beside wrong ` +
        `verdicts for at most ${worst("damage")} after damage, and ${worst("change")} after a change.`,
      broken: [...this.broken, ...unheard.map(({ host }) => `${host.name} was never heard to be in sync`)],
    };
  }
}

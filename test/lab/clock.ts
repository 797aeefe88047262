import { writeFileSync } from "node:fs";
import type { Namespace } from "./namespace.js";
import { scratch } from "./place.js";

export const HOUR_MS = 3_600_000;

/**
 * The wall clock of one host, as its holdfast and its commands read it. The machine's own clock is never touched.
 * Make it before the agent starts: `cloud.host({ start: false })`, or restart the agent.
 */
export class HostClock {
  private readonly file: string;
  private offset = 0;

  constructor(host: Namespace) {
    this.file = `${scratch(host.name)}/clock`;
    this.write("w");
    const preload = `--import=${new URL("clock-preload.js", import.meta.url).href}`;
    host.env.HOLDFAST_LAB_CLOCK = this.file;
    host.env.NODE_OPTIONS = `${host.env.NODE_OPTIONS ?? process.env.NODE_OPTIONS ?? ""} ${preload}`;
  }

  /** How far it is ahead of the true time. */
  get offsetMs(): number {
    return this.offset;
  }

  /** At once, as NTP does after a long gap. A negative step goes back. */
  step(ms: number): void {
    this.offset += ms;
    this.write("r+");
  }

  /** Steps to the true time. */
  reset(): void {
    this.step(-this.offset);
  }

  private write(flag: string): void {
    const bytes = Buffer.alloc(8);
    bytes.writeDoubleLE(this.offset);
    writeFileSync(this.file, bytes, { flag });
  }
}

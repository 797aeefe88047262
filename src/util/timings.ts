// How long things have taken. Whoever knows says so here, and it costs nothing unless the metrics listen.
import { channel, subscribe } from "node:diagnostics_channel";

export type Timing =
  | { readonly of: "plug" | "change"; readonly seconds: number }
  | { readonly of: "call"; readonly seconds: number; readonly method: string; readonly outcome: "answered" | "failed" };

const timings = channel("holdfast:timings");

export function secondsSince(instant: number): number {
  return (performance.now() - instant) / 1000;
}

export function publishTiming(timing: Timing): void {
  timings.publish(timing);
}

export function onTiming(listener: (timing: Timing) => void): void {
  subscribe(timings.name, (timing) => listener(timing as Timing));
}

// How long holdfast's event loop is blocked. Sampling costs a little, so nothing else is timed closely in such a run.
import * as lab from "../lab/index.js";
import type { Column } from "./sheet.js";

const SAMPLER = `
import { monitorEventLoopDelay } from "node:perf_hooks";
const delays = monitorEventLoopDelay({ resolution: 10 });
delays.enable();
process.on("exit", () => console.error("Longest stall:", delays.max / 1e6));`;

const [node, main] = lab.HOLDFAST as [string, string];
export const SAMPLED = [node, "--import", `data:text/javascript,${encodeURIComponent(SAMPLER)}`, main, "run"];

/** Stops an agent that was started as `SAMPLED`. */
export async function measureStall(host: lab.Host, add: Column, during: string): Promise<void> {
  await host.agent.stop();
  add([`Longest stall of the event loop: ${during}`, "ms"], Number(/Longest stall: (\S+)/.exec(host.agent.log())![1]));
}

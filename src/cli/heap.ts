import { setFlagsFromString } from "node:v8";

/**
 * V8 sizes its heap by the machine's memory, which on a compute node is vast and belongs to the guests. Call this
 * before the agent's modules are loaded, since loading them already grows the young generation.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=30");
}

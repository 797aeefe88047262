// Loaded before a program under a HostClock (clock.ts). It shifts the wall clock, and leaves the monotonic one alone.
import { Buffer } from "node:buffer";
import { openSync, readSync } from "node:fs";
import { performance } from "node:perf_hooks";
import process from "node:process";

// Kept open, so that the clock still works in a process that is out of descriptors.
const file = openSync(process.env.HOLDFAST_LAB_CLOCK, "r");
const bytes = Buffer.alloc(8);
const realNow = Date.now;

function offsetMs() {
  readSync(file, bytes, 0, bytes.length, 0);
  return bytes.readDoubleLE();
}

Date.now = () => realNow() + offsetMs();
globalThis.Date = new Proxy(Date, {
  construct: (real, args, target) => Reflect.construct(real, args.length > 0 ? args : [real.now()], target),
  apply: (real) => new real(real.now()).toString(),
});
Object.defineProperty(performance, "timeOrigin", { value: performance.timeOrigin + offsetMs() });

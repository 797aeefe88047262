/** Where things are, inside the namespaces that tools/lab made. */
import { mkdirSync } from "node:fs";
import { join, resolve } from "node:path";

export type Release = "zed" | "epoxy" | "gazpacho";

function given(name: string): string {
  const value = process.env[name];
  // Outside those namespaces the lab would rewire the machine itself.
  if (!value) throw new Error("This needs the lab. Run it as: tools/lab mocha FILE");
  return value;
}

export const LOGS = given("HOLDFAST_LAB_LOGS");
export const CACHE = given("HOLDFAST_LAB_CACHE");
export const RELEASE = given("HOLDFAST_LAB_RELEASE") as Release;
export const CHECKOUT = resolve(import.meta.dirname, "../..");

/** The test process's own address on the management network, where the broker and the server listen. */
export const CONTROLLER = "192.0.2.1";

/** A folder in memory, which ends with the lab. */
export function scratch(name: string): string {
  const path = join("/run/lab", name);
  mkdirSync(path, { recursive: true });
  return path;
}

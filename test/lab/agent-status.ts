import type { Status } from "../../src/control/shapes.js";
import type { Host } from "./host.js";

export async function statusOf(host: Host): Promise<Status> {
  return JSON.parse((await host.holdfast("status", "--json")).stdout) as Status;
}

/** Fails at once if the agent exits. */
export async function waitInSync(host: Host): Promise<void> {
  await host.agent.until(
    "it to be in sync",
    async () => (await host.holdfast("status", "--wait", "10")).exitCode === 0,
  );
}

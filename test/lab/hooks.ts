/** Mocha hooks. Call one at the top of a `describe`. */
import { config } from "chai";
import { type Broker, broker } from "./broker.js";
import { type Cloud, cloud, type CloudOptions } from "./cloud.js";
import { checkpoint, onTidy } from "./tidy.js";

// tools/test prints an assertion's message and no diff.
config.truncateThreshold = 2000;

/** After the block, removes the switches, hosts, guests and traffic that it made. */
export function useLab(): void {
  let tidy: () => Promise<void>;
  before("note the lab's state", () => void (tidy = checkpoint()));
  after("tidy the lab", () => tidy());
}

/** The same, with the broker running. */
export function useBroker(): Broker {
  useLab();
  before("start the broker", async () => {
    // An earlier block's server would answer calls and hold its exchanges.
    if (cloud.server.service.running) await Promise.all([cloud.server.kill(), broker.wipe()]);
    // And the next block's server must not meet this block's exchanges.
    cloud.messaging = { unknown: true };
    await broker.start();
  });
  return broker;
}

/** The same, with an empty cloud running. Do not nest it: inner blocks take `useLab`. */
export function useCloud(options?: CloudOptions): Cloud {
  useLab();
  before("start the cloud", async () => {
    onTidy(() => cloud.reset());
    await cloud.start(options);
  });
  return cloud;
}

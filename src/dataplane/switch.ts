// Open vSwitch as the agent uses it. `connectSwitch` gives the real one, and `MemorySwitch` one for plans and tests.
import type { EventEmitter } from "node:events";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { Meters } from "../ovs/openflow/meters.js";
import { Ofctl } from "../ovs/openflow/ofctl.js";
import { Packets, type PacketEvents } from "../ovs/openflow/packets.js";
import { Vswitchd } from "../ovs/openflow/vswitchd.js";
import { FlowWatch, type WatchEvents } from "../ovs/openflow/watch.js";
import { Ovsdb, type OvsdbEvents } from "../ovs/ovsdb/ovsdb.js";

export type Watch = EventEmitter<WatchEvents> & Omit<FlowWatch, keyof EventEmitter>;

export interface Switch {
  readonly ovsdb: EventEmitter<OvsdbEvents> & Omit<Ovsdb, keyof EventEmitter | "transact">;
  readonly ofctl: Pick<Ofctl, keyof Ofctl>;
  readonly vswitchd: Pick<Vswitchd, keyof Vswitchd>;
  /** Those of br-int. */
  readonly meters: Pick<Meters, keyof Meters>;
  /** Those of br-int. */
  readonly packets: EventEmitter<PacketEvents> & Omit<Packets, keyof EventEmitter>;
  readonly watch: (bridge: string) => Watch;
}

/** What each part of the dataplane works with. */
export interface SwitchContext {
  readonly settings: Settings;
  readonly log: Log;
  readonly sw: Switch;
}

/** Opens no connection yet. */
export function connectSwitch({ ovsdb, ovsRunDirectory, bridges }: Settings, log: Log): Switch {
  return {
    ovsdb: new Ovsdb(ovsdb, log),
    ofctl: new Ofctl(ovsRunDirectory, log),
    vswitchd: new Vswitchd(ovsRunDirectory, bridges.integration),
    meters: new Meters(ovsRunDirectory, bridges.integration),
    packets: new Packets(ovsRunDirectory, bridges.integration),
    watch: (bridge) => new FlowWatch(ovsRunDirectory, bridge, log),
  };
}

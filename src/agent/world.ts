// All that the agent touches. create.ts supplies the real things, and the simulation its own.
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import type { Ip } from "../model/values.js";
import { isRpcFailure } from "../neutron/api.js";
import type { ServerLink } from "../neutron/link.js";
import type { Mirror } from "../neutron/mirror.js";
import { SwitchError, type Ofctl } from "../openflow/ofctl.js";
import type { Vswitchd } from "../openflow/vswitchd.js";
import type { FlowWatch } from "../openflow/watch.js";
import { OvsdbError, type Ovsdb } from "../ovsdb/ovsdb.js";

/** A class without its private members, which a stand-in cannot have. */
type Public<T> = { [Key in keyof T]: T[Key] };

export type Watch = Public<FlowWatch>;

export interface Machine {
  hasAddress(ip: Ip): boolean;
  listensOn(port: number): boolean;
}

export interface World {
  readonly settings: Settings;
  readonly log: Log;
  readonly machine: Machine;
  readonly ovsdb: Public<Ovsdb>;
  readonly ofctl: Public<Ofctl>;
  readonly vswitchd: Public<Vswitchd>;
  readonly watch: (bridge: string) => Watch;
  readonly link: Public<ServerLink>;
  readonly mirror: Public<Mirror>;
}

/** A fault around the agent, which is waited out. Any other error ends the process, with the flows intact. */
export function isForeseen(error: unknown): error is Error {
  return error instanceof SwitchError || error instanceof OvsdbError || isRpcFailure(error);
}

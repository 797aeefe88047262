// All that the agent touches. create.ts supplies the real things, and the simulation its own.
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import type { Ip } from "../model/values.js";
import { isRpcFailure } from "../neutron/api.js";
import type { ServerLink } from "../neutron/link.js";
import type { Mirror } from "../neutron/mirror.js";
import { SwitchError } from "../openflow/ofctl.js";
import { OvsdbError } from "../ovsdb/ovsdb.js";
import type { Switch, Watch } from "../dataplane/switch.js";

/** A class without its private members, which a stand-in cannot have. */
type Public<T> = { [Key in keyof T]: T[Key] };

export type { Watch };

export interface Machine {
  hasAddress(ip: Ip): boolean;
  listensOn(port: number): boolean;
}

export interface World extends Switch {
  readonly settings: Settings;
  readonly log: Log;
  readonly machine: Machine;
  readonly link: Public<ServerLink>;
  readonly mirror: Public<Mirror>;
}

/** A fault around the agent, which is waited out. Any other error ends the process, with the flows intact. */
export function isForeseen(error: unknown): error is Error {
  return error instanceof SwitchError || error instanceof OvsdbError || isRpcFailure(error);
}

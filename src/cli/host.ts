import type { ThisHost } from "../agent/reconciler.js";
import type { Settings } from "../config/settings.js";
import { thisMachine } from "../dataplane/machine.js";
import { connectSwitch } from "../dataplane/switch.js";
import { FEATURES } from "../features/index.js";
import type { Log } from "../util/log.js";

/** The real machine and switch, with every feature. Nothing is connected yet. */
export function thisHost(settings: Settings, log: Log): ThisHost {
  return { settings, log, machine: thisMachine, sw: connectSwitch(settings, log), features: FEATURES };
}

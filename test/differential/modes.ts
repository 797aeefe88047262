/** The firewall settings that the agents are compared under. */
import type { Station } from "./world.js";

export const PERMITTED_ETHERTYPE = 0x4008;

export const MODES = {
  openvswitch: { firewall_driver: "openvswitch", enable_security_group: true },
  hybrid: { firewall_driver: "iptables_hybrid", enable_security_group: true },
  noop: { firewall_driver: "noop", enable_security_group: true },
  disabled: { firewall_driver: "openvswitch", enable_security_group: false },
} as const;

export type Mode = keyof typeof MODES;

export function isFiltered(mode: Mode, station: Station | undefined): boolean {
  return (mode === "openvswitch" || mode === "hybrid") && station?.kind === "guest";
}

export function isStateless(mode: Mode, station: Station | undefined): boolean {
  return isFiltered(mode, station) && station!.groups.some(({ stateful }) => !stateful);
}

export function isStateful(mode: Mode, station: Station | undefined): boolean {
  return isFiltered(mode, station) && !isStateless(mode, station);
}

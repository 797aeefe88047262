// `holdfast-reported` on an Interface records what the server was last told about the port. It spares a restart its up
// reports. It also makes a port that was plugged again pass through DOWN, even if the agent is killed halfway.
import { activeBinding, isBoundToStay, isSwitched, statusOn } from "../model/decision.js";
import type { HostSettings, PortConfig } from "../model/host.js";
import type { Port } from "../model/objects.js";
import type { Vif } from "../model/vif.js";

/** An up report that the server has accepted. */
export interface UpReport {
  readonly record: string;
  /** The port's revision at that time. Absent if an earlier run made the report. */
  readonly revision?: number;
}

function plugOf(vif: Vif): string {
  return `${vif.portId ?? "-"} ofport=${vif.interface.ofport ?? "-"}`;
}

export function unreportedRecord(vif: Vif): string {
  return `${plugOf(vif)} unreported`;
}

/** Holds all that an up report covers. When any of it changes, the report is due again. */
export function upRecord(vif: Vif, { role, version }: PortConfig, { host, tunnels }: HostSettings): string {
  const facts = `host=${host} role=${role} local_ip=${tunnels?.localIp ?? "-"}`;
  return `${plugOf(vif)} up ${facts}${version === undefined ? "" : ` version=${version}`}`;
}

export function isAbout(record: string, vif: Vif): boolean {
  return record.startsWith(`${plugOf(vif)} `);
}

export function isUpRecord(record: string, vif: Vif): boolean {
  return record.startsWith(`${plugOf(vif)} up `);
}

/**
 * The source host of a migrating port that is DOWN. l2population leaves such a port out of its tables, and only a
 * report in the source's name makes it ACTIVE. The target sends that report, because Nova takes it for the target's.
 */
export function downSourceOf(port: Port, { role }: PortConfig): string | undefined {
  const binding = role === "incoming" && port.status !== "ACTIVE" ? activeBinding(port) : undefined;
  return binding && isSwitched(binding) ? binding.host : undefined;
}

/** Nova takes any report of a migrating port to mean that the guest may run on the target and send its RARP. */
export function mayBeReported(
  port: Port,
  { role }: PortConfig,
  effective: { readonly reachable: boolean } | undefined,
  { host }: HostSettings,
): boolean {
  return role === "incoming" ? effective?.reachable === true : role !== "bound" || isBoundToStay(host, port);
}

/** A port can stay DOWN after its report, such as while it waits for DHCP. It is reported once for each revision. */
export function isReportDue(vif: Vif, port: Port, config: PortConfig, last: UpReport, settings: HostSettings): boolean {
  const status = statusOn(downSourceOf(port, config) ?? settings.host, port) ?? "ACTIVE";
  return last.record !== upRecord(vif, config, settings) || (status !== "ACTIVE" && last.revision !== port.revision);
}

// Which meters a port needs, and their ids. An id is kept in the port's other_config, where the Python agent keeps it.
import type { HostSettings } from "../../model/host.js";
import { DIRECTIONS, type Direction } from "../../model/objects.js";
import type { Meter } from "../../model/meter.js";
import { type RowChange, differing } from "../../model/switch.js";
import { guardOf, type Vif } from "../../model/vif.js";
import { isDpdk, isSystemDevice, policingChange, type QosPort } from "./rows.js";

const UNITS = ["pktps", "kbps"] as const;
const LARGEST = 2 ** 32 - 1;
/** No datapath has more. */
const MOST_METERS = 2 ** 18;

interface PortMeter {
  readonly id: number;
  readonly direction: Direction;
  readonly meter: Meter;
}

export interface MeteredPort extends QosPort {
  readonly meters: readonly PortMeter[];
}

/**
 * Whether a bandwidth limit's rows have any effect. A patch port has no device to limit, an internal port's device is
 * in another namespace, and the userspace datapath reads a kernel device's frames before the kernel polices them.
 */
function rowsCanLimit(vif: Vif, direction: Direction, { bridges }: HostSettings): boolean {
  if (isDpdk(vif)) return true;
  return isSystemDevice(vif.interface.type) && (direction === "ingress" || bridges.datapathType !== "netdev");
}

/** Neutron 21 writes the key without a prefix. */
function keysOf({ config }: QosPort, unit: Meter["unit"], direction: Direction): string[] {
  const key = `${config.portId}_${direction}`;
  return unit === "kbps" ? [`bps_${key}`] : [key, `pps_${key}`];
}

function recordedId({ row }: Vif, keys: readonly string[]): number | undefined {
  return keys
    .map((key) => Number(row.otherConfig[key]))
    .find((id) => Number.isInteger(id) && id > 0 && id <= MOST_METERS);
}

function neededBy(port: QosPort, settings: HostSettings): (Omit<PortMeter, "id"> & { recorded?: number })[] {
  if (port.limits === undefined) return [];
  return UNITS.flatMap((unit) =>
    DIRECTIONS.flatMap((direction) => {
      const limit = port.limits?.[unit][direction];
      if (!limit || (unit === "kbps" && rowsCanLimit(port.vif, direction, settings))) return [];
      const meter = { unit, rate: Math.min(limit.rate, LARGEST), burst: Math.min(limit.burst, LARGEST) };
      return { direction, meter, recorded: recordedId(port.vif, keysOf(port, unit, direction)) };
    }),
  );
}

/** A recorded id stays. A new one is none of those `onSwitch`, which flows that are still there may name. */
export function assignMeters(
  ports: readonly QosPort[],
  settings: HostSettings,
  onSwitch: Iterable<number>,
): MeteredPort[] {
  const needs = ports.map((port) => neededBy(port, settings));
  const reserved = new Set([...onSwitch, ...needs.flat().map(({ recorded }) => recorded)]);
  const given = new Set<number>();
  let last = 0;
  const take = (recorded: number | undefined): number => {
    if (recorded !== undefined && !given.has(recorded)) {
      given.add(recorded);
      return recorded;
    }
    do last++;
    while (reserved.has(last));
    return last;
  };
  return ports.map((port, i) => ({
    ...port,
    meters: (needs[i] ?? []).map(({ recorded, ...need }) => ({ ...need, id: take(recorded) })),
  }));
}

export function meterRecordChange(port: MeteredPort): RowChange | undefined {
  const { vif, meters } = port;
  const record: Record<string, string | null> = {};
  for (const unit of UNITS) {
    for (const direction of DIRECTIONS) {
      const id = meters.find((it) => it.direction === direction && it.meter.unit === unit)?.id;
      for (const key of keysOf(port, unit, direction)) record[key] = id === undefined ? null : String(id);
    }
  }
  const otherConfig = differing(vif.row.otherConfig, record);
  return otherConfig && { kind: "edit-port", port: vif.row.uuid, edit: { otherConfig }, guard: guardOf(vif) };
}

/** The writes to the ports' own rows. */
export function qosPortEdits(ports: readonly MeteredPort[]): RowChange[] {
  return ports.flatMap((port) => [policingChange(port) ?? [], meterRecordChange(port) ?? []].flat());
}

export function metersOf(ports: readonly MeteredPort[]): Map<number, Meter> {
  return new Map(ports.flatMap(({ meters }) => meters.map(({ id, meter }) => [id, meter])));
}

// Reads the counters of dropped packets: the flows that the `dropped` hook has made, and whatever enforces a QoS limit.
import { execa } from "execa";
import * as z from "zod";
import type { Snapshot } from "../agent/snapshot.js";
import type { DropReasonName } from "../control/shapes.js";
import type { Counters } from "../ovs/openflow/counters.js";
import { dropReasonOf } from "../pipeline/dropping.js";
import { Int, Reg } from "../pipeline/tables.js";
import type { PortState } from "../ports/state.js";
import { orFailure, Retryable } from "../util/errors.js";
import { parseJson } from "../util/json.js";
import { spawnSafely } from "../util/spawn.js";

export interface Counter {
  /** Names it from one reading to the next. */
  readonly key: string;
  /** Absent for an uplink, or for a port that has left. */
  readonly port: PortState | undefined;
  readonly reason: DropReasonName;
  readonly packets: number;
}

const qdiscs = z.array(z.object({ kind: z.string(), dev: z.string(), root: z.boolean().optional(), drops: z.int() }));

async function readFlows({ ports }: Snapshot, counters: Counters): Promise<Counter[]> {
  const byOfport = new Map(ports.map((port) => [port.vif.interface.ofport, port]));
  return (await counters.flows(Int.dropCounts.id)).flatMap(({ registers, packets }) => {
    const [ofport = 0, reason] = [registers[Reg.port], dropReasonOf(registers[Reg.dropReason])];
    // The packet that has made the flow did not meet it.
    return reason ? { key: `flow/${ofport}/${reason}`, port: byOfport.get(ofport), reason, packets: packets + 1 } : [];
  });
}

async function readMeters({ ports, tracers }: Snapshot, counters: Counters): Promise<Counter[]> {
  const limits = tracers.flatMap((tracer) => tracer.limitMeters?.() ?? []);
  if (limits.length === 0) return [];
  const [dropped, byId] = [await counters.meters(), new Map(ports.map((port) => [port.config?.portId, port]))];
  return limits.map(({ id, portId }) => {
    return { key: `meter/${id}`, port: byId.get(portId), reason: "over-limit", packets: dropped.get(id) ?? 0 };
  });
}

/** The kernel enforces bandwidth limits on its own devices, and Open vSwitch has no count of what a policer drops. */
async function readQdiscs({ ports, settings }: Snapshot): Promise<Counter[] | undefined> {
  const polices = settings.bridges.datapathType === "system";
  const limited = ports.filter(({ vif }) => vif.row.qos !== undefined || vif.interface.ingressPolicingRate > 0);
  if (limited.length === 0) return [];
  const run = async (): Promise<{ stdout: string }> =>
    spawnSafely(
      () => execa("tc", ["-statistics", "-json", "qdisc", "show"], { cwd: "/", timeout: 5000, reject: false }),
      (reason) => new Retryable(reason),
    );
  const [outcome, byName] = [await orFailure(run()), new Map(limited.map((port) => [port.vif.interface.name, port]))];
  if (outcome instanceof Error) return undefined;
  return qdiscs.safeParse(parseJson(outcome.stdout)).data?.flatMap(({ kind, dev, root, drops }) => {
    const limits = byName.has(dev) && (kind === "ingress" ? polices : kind === "htb" && root);
    return limits ? { key: `qdisc/${dev}/${kind}`, port: byName.get(dev), reason: "over-limit", packets: drops } : [];
  });
}

/** By source. One that cannot be read is absent, so that its counters are not taken for new ones later. */
export async function readCounters(snapshot: Snapshot, counters: Counters): Promise<Map<string, Counter[]>> {
  const [flow, meter, qdisc] = await Promise.all([
    orFailure(readFlows(snapshot, counters)),
    // Until then QoS has not said which meter is whose.
    snapshot.bridges[0].swapped ? orFailure(readMeters(snapshot, counters)) : undefined,
    readQdiscs(snapshot),
  ]);
  const sources = Object.entries({ flow, meter, qdisc });
  return new Map(sources.flatMap(([source, read]) => (Array.isArray(read) ? [[source, read] as const] : [])));
}

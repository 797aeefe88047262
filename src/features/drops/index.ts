// Has the switch count each port's dropped packets, and send samples of them. diagnostics/drops.ts keeps both.
import { CAN_FOLLOW, type Context, type Feature } from "../../agent/feature.js";
import { flag } from "../../config/options.js";
import { describePacket } from "../../control/advice.js";
import { hasDevice, type LocalNetwork, type PortConfig } from "../../model/host.js";
import type { Meter } from "../../model/meter.js";
import { remembered } from "../../model/same.js";
import { learnCounter, resubmit } from "../../ovs/openflow/actions.js";
import { flowsFor, type Flow } from "../../ovs/openflow/flow.js";
import type { PacketIn } from "../../ovs/openflow/packets.js";
import { dropReasonOf } from "../../pipeline/dropping.js";
import { flowSet } from "../../pipeline/flow-set.js";
import { Listener, meterIdOf, sendTo } from "../../pipeline/packet-in.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";
import type { LocalPort } from "../../ports/port-table.js";
import { readFrame } from "./frame.js";

const OPTIONS = {
  "[holdfast] drop_samples": flag(true, "Keep samples of dropped packets for holdfast drops. They are counted anyway"),
};

declare module "../../config/options.js" {
  interface OptionTables {
    drops: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly dropSamples: boolean;
  }
}

/** Each port has its own, so that one port's flood takes no samples from another. */
const SAMPLES: Meter = { unit: "pktps", rate: 2, burst: 10 };

/** A flow for each port and reason would add half to a host's flows. So the first drop makes the one that it needs. */
function compileCounting(bridge: string): Flow[] {
  const actions = [learnCounter(Int.dropCounts, [Reg.port, Reg.dropReason]), resubmit(Int.dropCounts)];
  return [flowsFor(bridge, "count dropped packets by port and reason")(Int.dropCounting, 0, {}, actions)];
}

function compileSampling(bridge: string, { ofport }: PortConfig): Flow[] {
  const flow = flowsFor(bridge, "sample the port's dropped packets");
  return [flow(Int.dropSampling, 10, { [Reg.port]: ofport }, [sendTo(Listener.drops, { meter: ofport })])];
}

const metersOf = remembered(({ ports }: LocalNetwork) =>
  ports.filter(hasDevice).map(({ ofport }) => [meterIdOf(Listener.drops, ofport), SAMPLES] as const),
);
const byOfport = remembered(
  (ports: readonly LocalPort[]) => new Map(ports.map((port) => [port.state.vif.interface.ofport, port])),
);

function logSample({ ports, log }: Context, { frame, registers }: PacketIn): undefined {
  const port = byOfport(ports.all).get(registers[Reg.port] ?? 0)?.state.vif.portId;
  const [reason, packet] = [dropReasonOf(registers[Reg.dropReason]), readFrame(frame)];
  if (!port || !reason || !packet) return;
  const established = reason.endsWith("-rule") && ((registers[Reg.check] ?? 0) & Check.origin) !== 0;
  const event = { event: "packet-dropped", port, reason, packet, established } as const;
  log.debug(`Port ${port} has lost a packet (${reason}): ${describePacket(packet)}`, event);
}

export const dropCounts: Feature = {
  enabled: () => true,
  create: ({ settings }) => {
    const flows = [flowSet({ name: "drop-counts" }, compileCounting, settings.bridges.integration)];
    return { compile: () => ({ flows }), compileAhead: CAN_FOLLOW };
  },
};

export const dropSamples: Feature = {
  options: OPTIONS,
  configure: (values) => ({ dropSamples: values.get("[holdfast] drop_samples") }),
  enabled: (settings) => settings.dropSamples,
  listener: Listener.drops,
  create: (context) => ({
    compile: ({ networks }) => ({ meters: new Map(networks.flatMap((network) => metersOf(network))) }),
    compilePort: compileSampling,
    compileAhead: CAN_FOLLOW,
    onPacketIn: (packet) => logSample(context, packet),
  }),
};

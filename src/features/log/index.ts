// The log extension: a line for each connection that a logged security group accepts, and each packet that is dropped.
import { findExtensionLoss, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { hasDevice, type Host } from "../../model/host.js";
import type { Meter } from "../../model/meter.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Push } from "../../neutron/decode/push.js";
import { Replica } from "../../neutron/replica.js";
import type { PacketIn } from "../../ovs/openflow/packets.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { flowSet, portOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Listener, meterIdOf } from "../../pipeline/packet-in.js";
import type { Overdue } from "../../util/backlog.js";
import { timeStamp } from "../../util/clock.js";
import { compileLogging, meterIndexOf } from "./flows.js";
import { loggingOf, LOGS, type LogResource } from "./logs.js";
import { OPTIONS, resolvePacketLog, type PacketLogSettings } from "./options.js";
import { write } from "./output.js";
import { renderFrame } from "./render.js";
import { Writer } from "./writer.js";

const LABEL = /^action=[ -~]+$/;

class PacketLog implements Manager {
  readonly recheckMs = RECHECK_MS;
  private readonly logs: Replica<LogResource>;
  private readonly pull: ServerTask;
  private readonly writer: Writer;
  private readonly meter: Meter;

  constructor(private readonly context: Context) {
    const settings = context.settings.packetLog as PacketLogSettings;
    this.logs = new Replica(LOGS, context.log, context.wake);
    this.pull = context.readTask("get the log resources", (api) => this.logs.pull(api));
    this.writer = new Writer(settings, (entries) => write(settings, context.machine, entries), context.wake);
    this.meter = { unit: "pktps", rate: settings.rate, burst: settings.burst };
  }

  adopt(): void {
    if (!this.context.dryRun) void this.writer.flush();
  }

  waitingFor(): string | undefined {
    const { failure } = this.pull;
    return this.logs.all ? undefined : `waiting for the server to list the logs${failure ? `: ${failure}` : ""}`;
  }

  compile({ networks, resources, settings }: Host): Contribution {
    const { all = [] } = this.logs;
    const [flows, meters] = [new Array<FlowSet>(), new Map<number, Meter>()];
    for (const port of all.length > 0 ? networks.flatMap(({ ports }) => ports.filter(hasDevice)) : []) {
      const logging = loggingOf(port, all, resources);
      if (!logging) continue;
      flows.push(flowSet(portOwner(port, "/log"), compileLogging, settings.bridges.integration, port, logging));
      for (const kind of ["accept", "drop"] as const)
        if (logging[kind]) meters.set(meterIdOf(Listener.log, meterIndexOf(port.ofport, kind)), this.meter);
    }
    const { failure } = this.writer;
    return { flows, meters, failures: new Map(failure === undefined ? [] : [["packet-log", failure]]) };
  }

  onPacketIn({ userdata, frame }: PacketIn): undefined {
    const label = userdata.toString("latin1");
    if (LABEL.test(label)) this.writer.add(label, { at: timeStamp(), text: `${label} pkt=${renderFrame(frame)}` });
  }

  onPush(push: Push): void {
    this.logs.push(push);
  }

  invalidate(): void {
    this.logs.invalidate();
  }

  syncing(): string | undefined {
    return this.oldestDue()?.what;
  }

  oldestDue(): Overdue | undefined {
    return this.logs.oldestDue;
  }
}

const IN_PYTHON_AGENT = {
  extension: "log",
  tables: [91, 92, 93],
  actions: /controller/i,
  effect: "this host logs packets now, and a start ends that",
};

export const log: Feature = {
  extension: "log",
  options: OPTIONS,
  configure: (values) => ({ packetLog: resolvePacketLog(values) }),
  enabled: ({ packetLog }) => packetLog !== undefined,
  resources: () => [LOGS.type],
  listener: Listener.log,
  findLoss: (settings, found) => (settings.packetLog ? undefined : findExtensionLoss(found, IN_PYTHON_AGENT)),
  create: (context) => new PacketLog(context),
};

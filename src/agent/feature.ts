// What a feature is to the agent. docs/architecture.md walks through adding one.
import type { Configurable } from "../config/load.js";
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import type { FoundSwitch } from "../dataplane/adoption.js";
import type { Capability, Machine } from "../dataplane/machine.js";
import type { Message, Subscription } from "../messaging/session.js";
import type { Host, LocalNetwork, PortConfig } from "../model/host.js";
import type { Resources } from "../model/resources.js";
import type { NeutronApi, NeutronReader } from "../neutron/api.js";
import type { Push } from "../neutron/decode/push.js";
import type { ObjectType } from "../neutron/versions.js";
import type { PacketIn, PacketOut } from "../ovs/openflow/packets.js";
import type { Contribution } from "../pipeline/contribution.js";
import type { FlowSet } from "../pipeline/flow-set.js";
import type { Listener } from "../pipeline/packet-in.js";
import type { PortCompiler } from "../pipeline/ports.js";
import type { PortChecks } from "../ports/decisions.js";
import type { PortTable } from "../ports/port-table.js";
import type { ReporterInputs, UpReporter } from "../ports/up-reporter.js";
import type { Overdue } from "../util/backlog.js";
import type { ServerTask, ServerWork } from "./server-tasks.js";
import type { Tracer } from "./tracer.js";

export interface Feature extends Configurable {
  enabled(settings: Settings): boolean;
  /** The types of object whose pushes it needs: any of `Objects`, or types that it declares for itself. */
  resources?(settings: Settings): ObjectType[];
  /** Joins the `configurations` of `report_state`. */
  agentState?(settings: Settings): object;
  /** It gives out meter ids from 1. Every meter that a start finds is then deleted, unless a feature wants it. */
  readonly usesMeters?: true;
  /** It has meters from `meterIdOf`. Its flows may send it packets with `sendTo`. */
  readonly listener?: Listener;
  /** Called whether or not the feature is enabled. */
  findLoss?(settings: Settings, found: FoundSwitch): Promise<Loss | undefined> | Loss | undefined;
  /** Like `findLoss`, for what the feature needs of the host. It is called on a switch without flows too. */
  examine?(settings: Settings, found: FoundSwitch, machine: Machine): Promise<Loss | readonly Loss[] | undefined>;
  /** What its unit must allow. `check` names what is missing, and `take-over` grants it. Called only if it is enabled. */
  needs?(settings: Settings, machine: Machine): Needs | undefined;
  /** The same, for undoing what the Python agent has left on the host. `take-over` asks every feature, as root. */
  inheritedNeeds?(machine: Machine): Promise<Grants | undefined>;
  /** Must start no work of its own. The agent runs the tasks that it declares. */
  create(context: Context): Manager;
}

export interface Grants {
  readonly capabilities: readonly Capability[];
  /** Further lines of the unit's `[Service]` section. */
  readonly service?: readonly (readonly [key: string, value: string])[];
  /** Folders that it writes to, apart from holdfast's own. */
  readonly folders?: readonly string[];
}

export interface Needs extends Grants {
  /** The option to blame if a capability is missing, and where to read on. Absent if `examine` reports that. */
  readonly blame?: { readonly option: OptionName; readonly subject: string; readonly page: string };
}

/** Which of br-int's meters are the agent's. With "none", the dataplane does not even read them. */
export function meterScopeOf(features: readonly Feature[], settings: Settings): "all" | "listeners" | "none" {
  const enabled = features.filter((feature) => feature.enabled(settings));
  if (enabled.some(({ usesMeters }) => usesMeters)) return "all";
  return enabled.some(({ listener }) => listener) ? "listeners" : "none";
}

/** Something that the switch does now, and would stop doing under this configuration. */
export interface Loss {
  readonly option: OptionName;
  readonly message: string;
  readonly fix: string;
  /** Nobody has asked for it, and it would expose the guests. So the agent does not start. */
  readonly refused?: boolean;
  /** The agent starts and keeps the guests connected, but cannot come into sync. */
  readonly outOfSync?: boolean;
}

/** The usual cause of a loss. */
export const READ_ELSEWHERE = "If the last agent read it from another file, name that file with --config-file";

/** For a take-over: the loss of an extension that is not named, if the Python agent's flows in these tables show it at work. */
export async function findExtensionLoss(
  { pipeline, table }: FoundSwitch,
  sign: {
    readonly extension: string;
    readonly tables: readonly number[];
    readonly actions: RegExp;
    readonly effect: string;
  },
): Promise<Loss | undefined> {
  const { extension, tables, actions, effect } = sign;
  const flows = pipeline === "other" ? (await Promise.all(tables.map((id) => table(id)))).flat() : [];
  if (!flows.some((flow) => actions.test(flow.actions))) return undefined;
  const fix = `Add ${extension} to keep that. ${READ_ELSEWHERE}`;
  return { option: "[agent] extensions", message: `it lacks ${extension}: ${effect}`, fix };
}

/** All that a feature may use. It has no way to write to the switch. */
export interface Context extends Pick<ReporterInputs, "log" | "cache" | "view"> {
  readonly settings: Settings;
  /** True under `plan` and `check`, where no report task runs and no time passes. */
  readonly dryRun: boolean;
  readonly machine: Machine;
  readonly ports: Pick<PortTable, "all">;
  readonly upReports: Pick<UpReporter, "retries" | "canReport" | "candidates" | "report">;
  /** Asks for a pass, because something that `compile` or `check` depends on has changed. */
  readonly wake: () => void;
  /** If `handle` throws, the message is skipped and everything is pulled again. */
  readonly subscribe: (subscription: Subscription, handle: (message: Message) => void) => void;
  /** Resolves once each message that the server has sent to this host on the topic has been handled. */
  readonly flush: (topic: string) => Promise<void>;
  readonly readTask: (job: string, work: ServerWork<NeutronReader>) => ServerTask;
  readonly reportTask: (job: string, work: ServerWork<NeutronApi>) => ServerTask;
  /** For work on the host. It runs before the probe and in a dry run too, so it must ask before it writes. */
  readonly hostTask: (job: string, work: () => Promise<void>) => ServerTask;
  /** Whether packets meet this run's flows on br-int. That is never so before the probe. */
  readonly flowsInForce: () => boolean;
  /** Resolves once the datapath's cache has caught up with the flows. */
  readonly revalidated: () => Promise<void>;
}

/** As `compileAhead`: a port can do without this feature until the first write. */
export const CAN_FOLLOW = (): readonly FlowSet[] => [];

/** A running feature. The first group of methods is in the order in which a pass calls them. */
export interface Manager extends PortChecks {
  /** Called before the link to the server starts, and again if the saved state has been put back on a bridge. */
  adopt?(found: FoundSwitch): void;
  /** Says what the first write of flows must still wait for. */
  waitingFor?(): string | undefined;
  /**
   * While the first write waits, a new port is wired if every feature returns its flows here. `host` has that port
   * alone. No other port may meet the flows, apart from the shared ones, which the switch must have already.
   */
  compileAhead?(host: Host, port: PortConfig): readonly FlowSet[] | undefined;
  /** Called once in each pass, when the ports have their local VLANs. */
  onNetworks?(networks: readonly LocalNetwork[], resources: Resources): void;
  /** Writes nothing. If the early rows have changed the switch, the pass calls it again. */
  compile?(host: Host, takenMeters: readonly number[]): Contribution;
  /** These flows belong to the port, so they come and go together with its forwarding. */
  readonly compilePort?: PortCompiler;
  /** Called when the switch has committed the flows of the last `compile`. */
  afterFlows?(): void;
  /** Called at the end of every pass, also of one that has held or failed. */
  afterPass?(): void;

  /** Needs a `listener`. It may be called before the probe, for the previous run's flows. Packets can be lost. */
  onPacketIn?(packet: PacketIn): PacketOut | undefined;
  onPush?(push: Push): void;
  /** Messages may have been missed, so what they would have said must be pulled. The feature's tasks run next. */
  invalidate?(): void;
  /** `invalidate` is also called about this often, to find messages that the server never sent. */
  readonly recheckMs?: number;
  /** Goes ahead of each batch of up reports. Returns whether it had work, and then the batch waits its turn. */
  beforeUpReports?(api: NeutronApi): Promise<boolean>;

  /** Says what a sync is still waiting for. */
  syncing?(): string | undefined;
  /** Its work with the server that has waited longest. */
  oldestDue?(): Overdue | undefined;
  /** For `plan`: what the forecast cannot know. */
  notes?(): string[];
  readonly tracer?: Tracer;
}

// Distributed routing. It keeps the list of DVR MACs. All else that it needs is in the routers' own ports on this host.
import { CAN_FOLLOW, READ_ELSEWHERE, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { Message } from "../../messaging/session.js";
import type { Host } from "../../model/host.js";
import { literal, parseMac, type Mac } from "../../model/values.js";
import type { NeutronApi, NeutronReader } from "../../neutron/api.js";
import { check } from "../../neutron/decode/check.js";
import { NOTIFIER } from "../../neutron/rpc.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { Phys } from "../../pipeline/tables.js";
import type { Overdue } from "../../util/backlog.js";
import { routingFlowSets } from "./flows.js";
import { allocateDvrMac, dvrMacUpdate, getDvrMacList } from "./rpc.js";

/** Stands for this host's MAC in a dry run, which must not make the server allocate one. */
const UNALLOCATED = literal(parseMac, "00:00:00:00:00:00");

class DvrMacs implements Manager {
  readonly compileAhead = CAN_FOLLOW;
  /** Absent until the first answer, and never after it. */
  private own: Mac | undefined;
  private all: ReadonlySet<Mac> = new Set();
  /** What has been announced since the last pull began. The reply to that pull may be too old to have it. */
  private announced = new Set<Mac>();
  /** Since when a pull of the list has been due, and since when an allocation. */
  private readonly since: { list?: number; allocation?: number } = {};
  private invalidations = 0;
  private readonly list: ServerTask;
  private readonly allocation: ServerTask;

  constructor(private readonly context: Context) {
    this.list = context.readTask("get the DVR MACs", (api) => this.pull(api));
    this.allocation = context.reportTask("get a DVR MAC for this host", (api) => this.allocate(api));
    context.subscribe({ topic: `${NOTIFIER}-dvr-update` }, (message) => this.onUpdate(message));
  }

  waitingFor(): string | undefined {
    const failure = this.list.failure ?? this.allocation.failure;
    return this.own ? undefined : `waiting for the server to give the DVR MACs${failure ? `: ${failure}` : ""}`;
  }

  compile(host: Host): Contribution {
    const { own } = this;
    return { flows: own && routingFlowSets(host, { own, others: [...this.all].filter((mac) => mac !== own) }) };
  }

  invalidate(): void {
    this.since.list ??= performance.now();
    this.invalidations++;
    this.list.wake();
  }

  oldestDue(): Overdue | undefined {
    const since = this.since.allocation ?? this.since.list;
    return since === undefined ? undefined : { what: "asking the server for the DVR MACs", since };
  }

  notes(): string[] {
    return this.own === UNALLOCATED
      ? [`The server has no DVR MAC for this host yet. ${UNALLOCATED} stands for it.`]
      : [];
  }

  /** Lists from different server workers can overtake each other, so a MAC is removed only when a pull confirms it. */
  private onUpdate({ topic, args }: Message): void {
    const update = check(dvrMacUpdate, args);
    if (update.kind !== "found") {
      this.context.log.warn(`ignored a message on ${topic}: ${update.reason}`);
      return;
    }
    const listed = new Set(update.value.dvr_macs.map(({ mac }) => mac));
    for (const mac of listed) this.announced.add(mac);
    this.all = new Set([...this.all, ...listed]);
    if (this.all.size > listed.size) this.invalidate();
    this.context.wake();
  }

  private async pull(api: NeutronReader): Promise<void> {
    const { settings, dryRun, wake } = this.context;
    const { invalidations } = this;
    if (this.since.list === undefined) return;
    this.announced = new Set();
    const list = await api.read(getDvrMacList, {}).finally(wake);
    if (invalidations === this.invalidations) this.since.list = undefined;
    this.all = new Set([...list.map(({ mac }) => mac), ...this.announced]);
    const own = list.find(({ host }) => host === settings.host)?.mac ?? (dryRun ? UNALLOCATED : undefined);
    if (own) this.use(own);
    else this.since.allocation ??= performance.now();
    this.allocation.wake();
  }

  private async allocate(api: NeutronApi): Promise<void> {
    const { settings, wake } = this.context;
    if (this.since.allocation !== undefined)
      this.use(await api.call(allocateDvrMac, { host: settings.host }).finally(wake));
  }

  private use(own: Mac): void {
    if (own !== this.own) this.context.log.info(`Routed frames leave this host with the DVR MAC ${own}`);
    this.own = own;
    this.since.allocation = undefined;
    this.context.wake();
  }
}

export const dvr: Feature = {
  enabled: ({ distributedRouting }) => distributedRouting,
  agentState: () => ({ enable_distributed_routing: true, in_distributed_mode: true }),
  create: (context) => new DvrMacs(context),
  findLoss({ distributedRouting }, { outerFlows }) {
    // br-tun has the same table for this as the physical bridges.
    const routes = [...outerFlows.values()]
      .flat()
      .some(({ table, match }) => table === Phys.distributed.id && match.size === 0);
    if (distributedRouting || !routes) return undefined;
    return {
      option: "[agent] enable_distributed_routing",
      message:
        "it is off: the switch does distributed routing now, and a start cuts off this host's distributed routers",
      fix: `Set it to true to keep them. ${READ_ELSEWHERE}`,
    };
  },
};

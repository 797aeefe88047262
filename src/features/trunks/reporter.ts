// The server's side of this host's trunks: what they hold, the bindings of their subports, and their status.
import type { Context } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { NeutronApi, NeutronReader } from "../../neutron/api.js";
import type { RetrySchedule } from "../../tasks/retry-schedule.js";
import { orFailure, Retryable } from "../../util/errors.js";
import { lastGood, type Answer } from "../../model/resources.js";
import type { Port } from "../../model/objects.js";
import { same } from "../../model/same.js";
import type { BridgeRow } from "../../model/switch.js";
import { type Trunk, pullTrunks, updateSubportBindings, updateTrunkStatus } from "./rpc.js";
import type { Uuid } from "../../model/values.js";
import { trunkOf, unwiredPorts, type TrunkBridge } from "./rows.js";
import { Backlog, type Overdue } from "../../util/backlog.js";
import { activeBinding } from "../../model/decision.js";

declare module "../../util/log.js" {
  interface LogEvents {
    "trunk-reported": { trunk: string; status: string };
  }
}

const BATCH = 10;
/** The server gives up a call at the first subport that it cannot bind. So each is tried among others, then alone. */
const TRIES = 2;

/** What is known of the trunk behind one parent port. */
interface TrunkState {
  bridge: TrunkBridge;
  answer?: Answer<Trunk>;
  stale: boolean;
  pulling?: boolean;
  /** The cache's answers for the parent and then the subports, as last seen. */
  ports: readonly (Answer<Port> | undefined)[];
  /** By subport: how often the server has failed to bind it. */
  readonly failures: Map<Uuid, number>;
}

/** Where the server binds the subports. During a live migration that is already the target. */
function trunkHostOf(parent: Port): string | undefined {
  const binding = activeBinding(parent);
  return binding?.migratingTo ?? binding?.host;
}

function isBoundAsSubPort(port: Port, host: string): boolean {
  const binding = activeBinding(port);
  return port.deviceOwner === "trunk:subport" && binding?.host === host && binding.vifType !== "binding_failed";
}

export class TrunkReporter {
  private readonly trunks = new Map<Uuid, TrunkState>();
  private readonly puller: ServerTask;
  private readonly caller: ServerTask;
  private readonly backlog = new Backlog<Uuid>((id) => `reporting the trunk of port ${id} to the server`);
  private integration: BridgeRow | undefined;

  constructor(
    private readonly context: Context,
    private readonly onAnswer: () => void,
  ) {
    this.puller = context.readTask("pull trunks", (api, retries) => this.pullStale(api, retries));
    this.caller = context.reportTask("report trunks to the server", (api, retries) => this.call(api, retries));
  }

  /** What a dry run cannot know. */
  get notes(): string[] {
    const all = [...this.trunks.values()];
    const subPorts = all.flatMap(({ answer }) => lastGood(answer)?.subPorts ?? []);
    const notes: string[] = [];
    if (all.some(({ answer }) => !answer || answer.kind === "unreadable"))
      notes.push("A trunk that cannot be read is left as it is.");
    if (subPorts.some(({ portId }) => this.isUnbound(portId)))
      notes.push("A start has the server bind new subports. Their flows are not counted.");
    return notes;
  }

  get oldestDue(): Overdue | undefined {
    return this.backlog.oldest((id) => this.trunks.has(id));
  }

  answerFor({ guest }: TrunkBridge): Answer<Trunk> | undefined {
    return guest?.portId && this.trunks.get(guest.portId)?.answer;
  }

  /** Returns whether the server's description of a port of these trunks has changed. */
  follow(bridges: readonly TrunkBridge[], integration: BridgeRow | undefined): boolean {
    const present = new Map(bridges.flatMap((bridge) => (bridge.guest?.portId ? [[bridge.guest.portId, bridge]] : [])));
    for (const id of this.trunks.keys()) if (!present.has(id)) this.trunks.delete(id);
    let [portsChanged, rowsChanged] = [false, integration !== this.integration];
    this.integration = integration;
    for (const [id, bridge] of present) {
      const it: TrunkState = this.trunks.get(id) ?? { bridge, stale: true, ports: [], failures: new Map() };
      const subPorts = lastGood(it.answer)?.subPorts ?? [];
      const ports = [id, ...subPorts.map(({ portId }) => portId)].map((port) =>
        this.context.cache.resources.ports.get(port),
      );
      // When its parent is unbound, even for a moment, the server sets a trunk DOWN and tells nobody.
      if (ports[0] !== it.ports[0] && it.answer) it.stale = true;
      portsChanged ||= ports.length !== it.ports.length || ports.some((port, i) => port !== it.ports[i]);
      rowsChanged ||= bridge.row !== it.bridge.row;
      this.trunks.set(id, Object.assign(it, { bridge, ports }));
    }
    if (present.size > 0 && (portsChanged || rowsChanged)) this.wake();
    return portsChanged;
  }

  /** Pulls the trunks of these bridges again, or all of them. */
  invalidate(bridgeNames?: ReadonlySet<string>): void {
    for (const it of this.trunks.values()) {
      if (bridgeNames && !bridgeNames.has(it.bridge.row.name)) continue;
      it.stale = true;
      it.failures.clear();
      this.wake();
    }
  }

  private wake(): void {
    this.puller.wake();
    this.caller.wake();
  }

  /** Makes one call for each trunk that needs one. A trunk whose call fails or hangs holds up no other. */
  private async call(api: NeutronApi, retries: RetrySchedule): Promise<void> {
    const turn = new Map([...this.trunks].filter(([, it]) => it.stale || it.pulling === true || this.callFor(api, it)));
    this.backlog.replace(new Set(turn.keys()));
    for (;;) {
      const [next] = retries.pick(turn, ([id]) => `the trunk of port ${id}`, 1);
      if (!next) return;
      const [id, it] = next;
      turn.delete(id);
      const call = this.trunks.get(id) === it ? this.callFor(api, it) : undefined;
      if (!call) continue;
      this.backlog.try(id);
      await retries.attempt([`the trunk of port ${id}`], async () => {
        try {
          await call();
          this.backlog.done(id);
        } finally {
          it.stale = true;
          this.wake();
        }
      });
    }
  }

  private async pullStale(api: NeutronReader, retries: RetrySchedule): Promise<void> {
    const stale = [...this.trunks].filter(([, it]) => it.stale);
    const due = new Map(retries.pick(stale, ([id]) => id, Infinity));
    if (due.size === 0) return;
    for (const id of due.keys()) this.backlog.try(id);
    await retries.attempt([...due.keys()], () => this.pull(api, due).finally(() => this.wake()));
  }

  private async pull(api: NeutronReader, stale: ReadonlyMap<Uuid, TrunkState>): Promise<void> {
    for (const [, it] of stale) Object.assign(it, { stale: false, pulling: true });
    const answers = await orFailure(pullTrunks(api, [...stale.keys()]));
    for (const [, it] of stale) Object.assign(it, { stale: it.stale || answers instanceof Retryable, pulling: false });
    if (answers instanceof Retryable) throw answers;
    for (const [id, it] of stale) {
      const answer = answers.get(id);
      if (same(it.answer, answer)) continue;
      it.answer = answer;
      const { name } = it.bridge.row;
      if (answer?.kind === "unreadable") this.context.log.warn(`Cannot read the trunk of ${name}: ${answer.reason}`);
      else if (!trunkOf(it.bridge, answer))
        this.context.log.warn(`Port ${id} is not the parent of the trunk of ${name}`);
      this.onAnswer();
    }
  }

  /** The call that the trunk needs next, if any. */
  private callFor(api: NeutronApi, it: TrunkState): (() => Promise<void>) | undefined {
    const { log, settings } = this.context;
    const trunk = trunkOf(it.bridge, it.answer);
    const parent = trunk && this.portOf(trunk.parentId);
    if (!parent || it.stale || it.pulling || trunkHostOf(parent) !== settings.host) return undefined;
    const unbound = trunk.subPorts.map(({ portId }) => portId).filter((id) => this.isUnbound(id));
    const failures = (id: Uuid): number => it.failures.get(id) ?? 0;
    const untried = unbound.filter((id) => failures(id) === 0).slice(0, BATCH);
    const batch = untried.length > 0 ? untried : unbound.filter((id) => failures(id) < TRIES).slice(0, 1);
    if (batch.length > 0) return () => this.bind(api, it, trunk, batch);
    const status = this.statusOf(it, trunk, unbound);
    if (status === undefined || status === trunk.status) return undefined;
    return async () => {
      await api.call(updateTrunkStatus, { trunk_id: trunk.id, status });
      log.info(`Trunk ${trunk.id} is reported ${status}`, { event: "trunk-reported", trunk: trunk.id, status });
    };
  }

  private async bind(api: NeutronApi, it: TrunkState, trunk: Trunk, ids: readonly Uuid[]): Promise<void> {
    const { log, cache } = this.context;
    await api.call(updateSubportBindings, { subports: ids.map((id) => ({ trunk_id: trunk.id, port_id: id })) });
    await cache.refreshPorts(ids);
    for (const id of ids) {
      if (!this.isUnbound(id)) it.failures.delete(id);
      else it.failures.set(id, ids.length === 1 ? TRIES : 1);
      if (it.failures.get(id) === TRIES) log.warn(`The server cannot bind subport ${id} of trunk ${trunk.id} here`);
    }
  }

  /** Nothing while a port is still on its way. */
  private statusOf(it: TrunkState, trunk: Trunk, unbound: readonly Uuid[]): "ACTIVE" | "DEGRADED" | undefined {
    if (this.integration === undefined) return undefined;
    const awaited = unwiredPorts(it.bridge, trunk, this.integration).filter(
      (id) => id === trunk.parentId || (!unbound.includes(id) && this.portOf(id)?.adminUp !== false),
    );
    if (awaited.length > 0) return undefined;
    return unbound.length > 0 ? "DEGRADED" : "ACTIVE";
  }

  private portOf(id: Uuid): Port | undefined {
    return lastGood(this.context.cache.resources.ports.get(id));
  }

  private isUnbound(id: Uuid): boolean {
    const port = this.portOf(id);
    return port !== undefined && !isBoundAsSubPort(port, this.context.settings.host);
  }
}

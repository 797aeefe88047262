// The server's side of this host's trunks: what they hold, the bindings of their subports, and their status.
import { lastGood, type Answer } from "../../model/cloud.js";
import type { Port } from "../../model/objects.js";
import { same } from "../../model/same.js";
import type { BridgeRow } from "../../model/switch.js";
import { isBoundAsSubPort, trunkHostOf, type Trunk } from "../../model/trunk.js";
import type { Uuid } from "../../model/values.js";
import { isRpcFailure, orFailure } from "../../neutron/api.js";
import { pullTrunks, trunksIn, updateSubportBindings, updateTrunkStatus } from "../../neutron/trunks.js";
import { trunkBridgeName, trunkOf, unwiredPorts, type TrunkBridge } from "../../pipeline/trunks.js";
import { Backlog, type Overdue } from "../../util/backlog.js";
import type { World } from "../world.js";
import { Errands } from "./errands.js";

const BATCH = 10;
/** The server gives up a call at the first subport that it cannot bind. So each is tried among others, then alone. */
const TRIES = 2;

/** What is known of the trunk behind one parent port. */
interface Case {
  bridge: TrunkBridge;
  answer?: Answer<Trunk>;
  stale: boolean;
  pulling?: boolean;
  /** The mirror's answers for the parent and then the subports, as last seen. */
  ports: readonly (Answer<Port> | undefined)[];
  /** By subport: how often the server has failed to bind it. */
  readonly failures: Map<Uuid, number>;
}

export class TrunkReporter {
  private readonly cases = new Map<Uuid, Case>();
  private readonly errands: Errands;
  private readonly backlog = new Backlog<Uuid>((id) => `settling the trunk of port ${id} with the server`);
  private integration: BridgeRow | undefined;

  constructor(
    private readonly world: World,
    private readonly onAnswer: () => void,
  ) {
    const doubtAll = (): void => this.cases.forEach((it) => this.doubt(it));
    this.errands = new Errands(world, "settle trunks with the server", () => this.step(), doubtAll);
    world.link.on("push", (push) => {
      const names = new Set(trunksIn(push).map(trunkBridgeName));
      if (names.size === 0) return;
      for (const it of this.cases.values()) if (names.has(it.bridge.row.name)) this.doubt(it);
    });
  }

  get oldestDue(): Overdue | undefined {
    return this.backlog.oldest((id) => this.cases.has(id));
  }

  answerFor({ guest }: TrunkBridge): Answer<Trunk> | undefined {
    return guest?.portId && this.cases.get(guest.portId)?.answer;
  }

  /** Returns whether the server's word on a port of these trunks has changed. */
  see(bridges: readonly TrunkBridge[], integration: BridgeRow | undefined): boolean {
    const present = new Map(bridges.flatMap((bridge) => (bridge.guest?.portId ? [[bridge.guest.portId, bridge]] : [])));
    for (const id of this.cases.keys()) if (!present.has(id)) this.cases.delete(id);
    let [portsChanged, rowsChanged] = [false, integration !== this.integration];
    this.integration = integration;
    for (const [id, bridge] of present) {
      const it: Case = this.cases.get(id) ?? { bridge, stale: true, ports: [], failures: new Map() };
      const subPorts = lastGood(it.answer)?.subPorts ?? [];
      const ports = [id, ...subPorts.map(({ portId }) => portId)].map((port) =>
        this.world.mirror.cloud.ports.get(port),
      );
      // When its parent is unbound, even for a moment, the server sets a trunk DOWN and tells nobody.
      if (ports[0] !== it.ports[0] && it.answer) it.stale = true;
      portsChanged ||= ports.length !== it.ports.length || ports.some((port, i) => port !== it.ports[i]);
      rowsChanged ||= bridge.row !== it.bridge.row;
      this.cases.set(id, Object.assign(it, { bridge, ports }));
    }
    if (present.size > 0 && (portsChanged || rowsChanged)) this.errands.wake();
    return portsChanged;
  }

  stop(): void {
    this.errands.stop();
  }

  private doubt(it: Case): void {
    it.stale = true;
    it.failures.clear();
    this.errands.wake();
  }

  /** One call for each trunk that needs one. A trunk whose call fails or hangs holds up no other. */
  private async step(): Promise<void> {
    const { rests } = this.errands;
    const owed = [...this.cases].filter(([, it]) => it.stale || it.pulling === true || this.callFor(it));
    this.backlog.replace(new Set(owed.map(([id]) => id)));
    const turn = new Map(owed);
    await this.pullStale();
    for (;;) {
      const [next] = rests.pick(turn, ([id]) => `the trunk of port ${id}`, 1);
      if (!next) return;
      const [id, it] = next;
      turn.delete(id);
      const call = this.cases.get(id) === it ? this.callFor(it) : undefined;
      if (!call) continue;
      this.backlog.try(id);
      await rests.attempt([`the trunk of port ${id}`], async () => {
        try {
          await call();
          this.backlog.done(id);
        } finally {
          it.stale = true;
          this.errands.wake();
        }
      });
      await this.pullStale();
    }
  }

  private async pullStale(): Promise<void> {
    const { rests } = this.errands;
    const stale = rests.pick(
      [...this.cases].filter(([, it]) => it.stale),
      ([id]) => id,
      Infinity,
    );
    if (stale.length === 0) return;
    for (const [id] of stale) this.backlog.try(id);
    await rests.attempt(
      stale.map(([id]) => id),
      () => this.pull(stale),
    );
    this.errands.wake();
  }

  private async pull(stale: readonly (readonly [Uuid, Case])[]): Promise<void> {
    for (const [, it] of stale) Object.assign(it, { stale: false, pulling: true });
    const parentIds = stale.map(([id]) => id);
    const answers = await orFailure(pullTrunks(this.world.link.api, parentIds));
    for (const [, it] of stale) Object.assign(it, { stale: it.stale || isRpcFailure(answers), pulling: false });
    if (isRpcFailure(answers)) throw answers;
    for (const [id, it] of stale) {
      const answer = answers.get(id);
      if (same(it.answer, answer)) continue;
      it.answer = answer;
      const { name } = it.bridge.row;
      if (answer?.kind === "unreadable") this.world.log.warn(`Cannot read the trunk of ${name}: ${answer.reason}`);
      else if (!trunkOf(it.bridge, answer)) this.world.log.warn(`Port ${id} is not the parent of the trunk of ${name}`);
      this.onAnswer();
    }
  }

  /** The call that the trunk needs next, if any. */
  private callFor(it: Case): (() => Promise<void>) | undefined {
    const { link, log, settings } = this.world;
    const trunk = trunkOf(it.bridge, it.answer);
    const parent = trunk && this.portOf(trunk.parentId);
    if (!parent || it.stale || it.pulling || trunkHostOf(parent) !== settings.host) return undefined;
    const unbound = trunk.subPorts.map(({ portId }) => portId).filter((id) => this.isUnbound(id));
    const failures = (id: Uuid): number => it.failures.get(id) ?? 0;
    const untried = unbound.filter((id) => failures(id) === 0).slice(0, BATCH);
    const batch = untried.length > 0 ? untried : unbound.filter((id) => failures(id) < TRIES).slice(0, 1);
    if (batch.length > 0) return () => this.bind(it, trunk, batch);
    const status = this.statusOf(it, trunk, unbound);
    if (status === undefined || status === trunk.status) return undefined;
    return async () => {
      await link.api.call(updateTrunkStatus, { trunk_id: trunk.id, status });
      log.info(`Trunk ${trunk.id} is reported ${status}`);
    };
  }

  private async bind(it: Case, trunk: Trunk, ids: readonly Uuid[]): Promise<void> {
    const { link, log, mirror } = this.world;
    await link.api.call(updateSubportBindings, { subports: ids.map((id) => ({ trunk_id: trunk.id, port_id: id })) });
    await mirror.refreshPorts(ids);
    for (const id of ids) {
      if (!this.isUnbound(id)) it.failures.delete(id);
      else it.failures.set(id, ids.length === 1 ? TRIES : 1);
      if (it.failures.get(id) === TRIES) log.warn(`The server cannot bind subport ${id} of trunk ${trunk.id} here`);
    }
  }

  /** Nothing while a port is still on its way. */
  private statusOf(it: Case, trunk: Trunk, unbound: readonly Uuid[]): "ACTIVE" | "DEGRADED" | undefined {
    if (this.integration === undefined) return undefined;
    const awaited = unwiredPorts(it.bridge, trunk, this.integration).filter(
      (id) => id === trunk.parentId || (!unbound.includes(id) && this.portOf(id)?.adminUp !== false),
    );
    if (awaited.length > 0) return undefined;
    return unbound.length > 0 ? "DEGRADED" : "ACTIVE";
  }

  private portOf(id: Uuid): Port | undefined {
    return lastGood(this.world.mirror.cloud.ports.get(id));
  }

  private isUnbound(id: Uuid): boolean {
    const port = this.portOf(id);
    return port !== undefined && !isBoundAsSubPort(port, this.world.settings.host);
  }
}

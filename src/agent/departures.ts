// Ports that the server must be told are down.
import { lastGood } from "../model/cloud.js";
import type { Port } from "../model/objects.js";
import type { BridgeRow, RowChange } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { portIdsOf, vifsOn } from "../model/vif.js";
import { activeBinding, isDistributed, isSwitched, statusOn } from "../model/wiring.js";
import { Backlog, oldestOf, type Overdue } from "../util/backlog.js";
import type { Plug } from "./readiness.js";
import type { Rests } from "./rests.js";
import type { World } from "./world.js";

/** On br-int: a digest of the ports on it, while no departure is unreported. A start that finds it true asks nothing. */
const ROLL_KEY = "holdfast-ports";
const UNSETTLED = "unsettled";
const BATCH = 10;
const SEARCH = "the ports that have left";

/** It has no flows, and not for want of an answer. */
function isTurnedAway({ wiring, obstacle }: Plug): boolean {
  return wiring === undefined && obstacle !== undefined && obstacle.kind !== "unknown";
}

export class Departures {
  private present: ReadonlySet<Uuid> = new Set();
  private digest = 0n;
  /** Unplugged, or perhaps so. The number tells a port that has left again from the departure that is being reported. */
  private readonly left = new Map<Uuid, number>();
  private departures = 0;
  /** Whether ports may have left while no agent was looking. */
  private unwatched = true;
  /** For a port that is here but not wired: the revision at which it was reported down. */
  private readonly reportedAt = new WeakMap<Plug, number>();

  private readonly backlog = new Backlog<Uuid>((id) => `reporting port ${id} down`);
  private searchingSince: number | undefined;

  constructor(private readonly world: World) {}

  get oldestDue(): Overdue | undefined {
    const since = this.searchingSince;
    const search = since === undefined ? undefined : { what: "asking the server which ports have left", since };
    return oldestOf([this.backlog.oldest(), search]);
  }

  see(ids: ReadonlySet<Uuid>): void {
    const toggle = (id: Uuid): bigint => (this.digest ^= BigInt(`0x${id.replaceAll("-", "")}`));
    for (const id of this.present) {
      if (ids.has(id)) continue;
      toggle(id);
      this.leave(id);
    }
    for (const id of ids) if (!this.present.has(id)) toggle(id);
    this.present = ids;
  }

  /** For a bridge that holdfast was the last to program. */
  inherit(bridge: BridgeRow | undefined): void {
    this.unwatched = bridge?.externalIds[ROLL_KEY] !== this.digest.toString(16);
  }

  /** Must be written before a new port is reported up, or that port could leave unnoticed. */
  rollChange(bridge: BridgeRow | undefined): RowChange | undefined {
    const roll = this.unwatched || this.left.size > 0 ? UNSETTLED : this.digest.toString(16);
    if (bridge === undefined || bridge.externalIds[ROLL_KEY] === roll) return undefined;
    return { kind: "edit-bridge", bridge: bridge.uuid, edit: { externalIds: { [ROLL_KEY]: roll } } };
  }

  /** Finds the ports that left while no agent ran. Returns whether there was anything to do. */
  async search(rests: Rests): Promise<boolean> {
    if (!this.unwatched || rests.has(SEARCH)) return false;
    this.searchingSince ??= performance.now();
    await rests.attempt([SEARCH], async () => {
      for (const id of await this.world.link.api.portsOnHost()) if (!this.present.has(id)) this.leave(id);
      this.unwatched = false;
      this.searchingSince = undefined;
    });
    return true;
  }

  /** Reports one batch. Returns whether there was one. */
  async report(plugs: () => readonly Plug[], rests: Rests): Promise<boolean> {
    const unwired = plugs()
      .filter(isTurnedAway)
      .flatMap((plug) => this.wronglyActive(plug) ?? []);
    // Guests that are cut off go first: they are few, and a long line of departures must not hide them.
    const due = new Set([...unwired.map(({ port }) => port.id), ...this.left.keys()]);
    this.backlog.replace(due);
    const ids = rests.pick(due, (id) => id, BATCH);
    if (ids.length === 0) return false;
    const departures = new Map(ids.map((id) => [id, this.left.get(id)]));
    for (const id of ids) this.backlog.try(id);

    await rests.attempt(ids, async () => {
      const failed = await this.tell(ids, plugs);
      for (const id of failed) rests.add(id);
      const settled = new Set(ids.filter((id) => !failed.includes(id)));
      for (const id of settled) {
        if (this.left.get(id) === departures.get(id)) this.left.delete(id);
        this.backlog.done(id);
      }
      for (const { plug, port } of unwired) if (settled.has(port.id)) this.reportedAt.set(plug, port.revision);
    });
    return true;
  }

  private leave(id: Uuid): void {
    this.left.set(id, ++this.departures);
    this.backlog.add(id);
  }

  /** Reports those that need it. Returns the ports that the server failed to take as down. */
  private async tell(ids: readonly Uuid[], plugs: () => readonly Plug[]): Promise<readonly Uuid[]> {
    const { link, log } = this.world;
    // Asked afresh: a DOWN for a port that has migrated away would cut it off from the Python agent's guests.
    const answers = await link.api.pullPorts(ids);
    const served = this.served(plugs());
    const down: Uuid[] = [];
    for (const [id, answer] of answers) {
      if (served.has(id)) continue;
      if (answer.kind === "unreadable")
        log.warn(`Port ${id} cannot be read, so it is not reported down: ${answer.reason}`);
      if (answer.kind === "found" && this.isUpHere(answer.value)) down.push(id);
    }
    if (down.length === 0) return [];
    const { failed } = await link.api.updateDevices({ up: [], down, refreshTunnels: false });
    for (const id of down) {
      if (failed.includes(id)) log.warn(`The server failed to take port ${id} as down. It will be reported again`);
      else log.info(`Port ${id} is reported down`);
    }
    return down.filter((id) => failed.includes(id));
  }

  /** The ports that are wired or may be at any moment, and those that are on somebody else's bridge. */
  private served(plugs: readonly Plug[]): Set<Uuid> {
    const { ovsdb, settings } = this.world;
    const others = [...(ovsdb.view?.bridges.values() ?? [])].filter(
      ({ name }) => name !== settings.bridges.integration,
    );
    return portIdsOf([...plugs.flatMap((plug) => (isTurnedAway(plug) ? [] : plug.vif)), ...others.flatMap(vifsOn)]);
  }

  private isUpHere(port: Port): boolean {
    const binding = activeBinding(port);
    const ours = isDistributed(port) || (binding !== undefined && isSwitched(binding));
    return ours && (statusOn(this.world.settings.host, port) ?? "DOWN") !== "DOWN";
  }

  private wronglyActive(plug: Plug): { plug: Plug; port: Port } | undefined {
    const port = lastGood(plug.answer);
    if (port === undefined || this.reportedAt.get(plug) === port.revision) return undefined;
    return statusOn(this.world.settings.host, port) === "ACTIVE" ? { plug, port } : undefined;
  }
}

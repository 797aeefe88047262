// Ports that the server must be told are down.
import { lastGood } from "../model/cloud.js";
import type { BridgeRow, RowChange } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { portIdsOf, vifsOn } from "../model/vif.js";
import { activeBinding, isDistributed, isSwitched, statusOn } from "../model/wiring.js";
import type { Plug } from "./readiness.js";
import type { World } from "./world.js";

/** On br-int: a digest of the ports on it, while no departure is unreported. A start that finds it true asks nothing. */
const ROLL_KEY = "holdfast-ports";
const UNSETTLED = "unsettled";
const BATCH = 10;

export class Departures {
  private present: ReadonlySet<Uuid> = new Set();
  private digest = 0n;
  /** Unplugged, or perhaps so. */
  private readonly left = new Set<Uuid>();
  /** Whether ports may have left while no agent was looking. */
  private unwatched = true;
  /** For a port that is here but not wired: the revision at which it was reported down. */
  private readonly reportedAt = new WeakMap<Plug, number>();

  constructor(private readonly world: World) {}

  see(ids: ReadonlySet<Uuid>): void {
    const toggle = (id: Uuid): bigint => (this.digest ^= BigInt(`0x${id.replaceAll("-", "")}`));
    for (const id of this.present) {
      if (ids.has(id)) continue;
      toggle(id);
      this.left.add(id);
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
  async search(): Promise<boolean> {
    if (!this.unwatched) return false;
    for (const id of await this.world.link.api.portsOnHost()) if (!this.present.has(id)) this.left.add(id);
    this.unwatched = false;
    return true;
  }

  /** Reports one batch. Returns whether there was anything to do. */
  async report(plugs: () => readonly Plug[]): Promise<boolean> {
    const { link, log, ovsdb, settings } = this.world;
    const refused = plugs()
      .filter((plug) => this.isWronglyActive(plug))
      .slice(0, BATCH);
    const left = [...this.left].slice(0, BATCH);
    const refusedIds = portIdsOf(refused.map(({ vif }) => vif));
    if (left.length + refused.length === 0) return false;

    // Asked afresh: a DOWN for a port that has migrated away would cut it off from the Python agent's guests.
    const revisions = refused.map((plug) => [plug, lastGood(plug.answer)?.revision ?? 0] as const);
    const answers = await link.api.pullPorts([...new Set([...left, ...refusedIds])]);
    const plugged = portIdsOf([...(ovsdb.view?.bridges.values() ?? [])].flatMap(vifsOn));
    const wired = portIdsOf(plugs().flatMap(({ wiring, vif }) => (wiring ? vif : [])));
    const down = [...answers].flatMap(([id, answer]) => {
      if (answer.kind !== "found" || wired.has(id) || (plugged.has(id) && !refusedIds.has(id))) return [];
      const port = answer.value;
      const ours = isDistributed(port) || isSwitched(activeBinding(port) ?? { vifType: "" });
      return ours && (statusOn(settings.host, port) ?? "DOWN") !== "DOWN" ? id : [];
    });
    const { failed } =
      down.length > 0
        ? await link.api.updateDevices({ up: [], down, refreshTunnels: false })
        : { failed: [] as readonly Uuid[] };
    for (const id of down) if (!failed.includes(id)) log.info(`Port ${id} is reported down`);
    for (const id of left) this.left.delete(id);
    for (const [plug, revision] of revisions) this.reportedAt.set(plug, revision);
    // They go to the back of the line, so that they hold up no other port.
    for (const id of failed) this.left.add(id);
    for (const plug of refused) if (failed.some((id) => id === plug.vif.portId)) this.reportedAt.delete(plug);
    return failed.length < left.length + refused.length;
  }

  get owing(): boolean {
    return this.left.size > 0;
  }

  private isWronglyActive(plug: Plug): boolean {
    const port = plug.obstacle?.kind === "refused" ? lastGood(plug.answer) : undefined;
    if (port === undefined || this.reportedAt.get(plug) === port.revision) return false;
    return statusOn(this.world.settings.host, port) === "ACTIVE";
  }
}

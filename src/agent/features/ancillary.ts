// An ancillary bridge is somebody else's, and has its own name as its `bridge-id`. Its Neutron ports get no tag and no
// flow. They are only reported up and down.
import { lastGood } from "../../model/cloud.js";
import type { SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { portIdsOf, vifsOn } from "../../model/vif.js";
import { activeBinding, isSwitched, statusOn } from "../../model/wiring.js";
import { readPrimitive } from "../../neutron/decode/primitive.js";
import { bridgeNames } from "../../pipeline/bridge-rows.js";
import { Backlog, type Overdue } from "../../util/backlog.js";
import type { Feature } from "../feature.js";
import type { World } from "../world.js";
import { Errands } from "./errands.js";

const BATCH = 10;
const SEARCH = "the ports that have left";

export class AncillaryBridges implements Feature {
  private readonly errands: Errands;
  private readonly ours: ReadonlySet<string>;
  private seen: SwitchView["bridges"] | undefined;
  /** The uuid of each port's Interface. */
  private present = new Map<Uuid, string>();
  /** Ports whose status may be wrong. */
  private readonly due = new Set<Uuid>();
  private readonly backlog = new Backlog<Uuid>((id) => `reporting port ${id}, of an ancillary bridge`);
  /** Ports that were plugged again, and must pass through DOWN. */
  private readonly replugged = new Set<Uuid>();
  /** A port that stays DOWN after its report, as for DHCP, is not reported in a loop. */
  private readonly reportedAt = new Map<Uuid, number>();
  /** Whether the ports that left while no agent ran have been looked for. */
  private searched = false;

  constructor(private readonly world: World) {
    this.ours = new Set(bridgeNames(world.settings));
    const doubtAll = (): void => this.present.forEach((_, id) => this.owe(id));
    this.errands = new Errands(world, "report the ports of ancillary bridges", () => this.step(), doubtAll);
    world.link.on("push", ({ type, objects }) => {
      if (type !== "Port" || this.present.size === 0) return;
      const ids = objects.flatMap((raw) => readPrimitive(raw)?.id ?? []);
      for (const id of ids) if (this.present.has(id)) this.review(id);
    });
  }

  get oldestDue(): Overdue | undefined {
    return this.backlog.oldest();
  }

  observe(view: SwitchView): void {
    if (view.bridges === this.seen) return;
    this.seen = view.bridges;
    const bridges = [...view.bridges.values()].filter(
      ({ name, externalIds }) => externalIds["bridge-id"] === name && !this.ours.has(name),
    );
    const before = this.present;
    this.present = new Map();
    for (const { portId, interface: row } of bridges.flatMap(vifsOn)) {
      if (portId && row.ofport !== undefined) this.present.set(portId, row.uuid);
    }
    for (const id of new Set([...before.keys(), ...this.present.keys()])) {
      if (before.get(id) === this.present.get(id)) continue;
      if (before.has(id)) this.replugged.add(id);
      this.reportedAt.delete(id);
      this.review(id);
    }
    if (bridges.length > 0 && !this.searched) this.errands.wake();
  }

  stop(): void {
    this.errands.stop();
  }

  private review(id: Uuid): void {
    this.owe(id);
    this.errands.wake();
  }

  private owe(id: Uuid): void {
    this.due.add(id);
    this.backlog.add(id);
  }

  private async step(): Promise<void> {
    const { rests } = this.errands;
    const ids = rests.pick(this.due, (id) => id, BATCH);
    if (ids.length > 0) await rests.attempt(ids, () => this.settle(ids));
    else if (!this.searched && !rests.has(SEARCH)) await rests.attempt([SEARCH], () => this.search());
    else return;
    this.errands.wake();
  }

  private async search(): Promise<void> {
    const active = await this.world.link.api.portsOnHost();
    const plugged = this.pluggedElsewhere();
    for (const id of active) if (!plugged.has(id) && !this.present.has(id)) this.owe(id);
    this.searched = true;
  }

  private async settle(ids: readonly Uuid[]): Promise<void> {
    let failed = ids;
    for (const id of ids) {
      this.due.delete(id);
      this.backlog.try(id);
    }
    try {
      failed = await this.report(ids);
      for (const id of failed) this.errands.rests.add(id);
    } finally {
      for (const id of ids) {
        if (!failed.includes(id)) this.backlog.done(id);
        if (failed.includes(id) || this.due.has(id)) this.owe(id);
      }
    }
  }

  /** Returns the ports whose reports the server failed to take. */
  private async report(ids: readonly Uuid[]): Promise<readonly Uuid[]> {
    const { link, log, settings } = this.world;
    const answers = await link.api.pullPorts(ids);
    const elsewhere = this.pluggedElsewhere();
    const up = new Map<Uuid, number>();
    const down: Uuid[] = [];
    for (const id of ids) {
      const port = lastGood(answers.get(id));
      const status = port && isSwitched(activeBinding(port) ?? { vifType: "" }) && statusOn(settings.host, port);
      if (status !== "ACTIVE" || elsewhere.has(id)) this.replugged.delete(id);
      if (!status || elsewhere.has(id)) continue;
      const running = this.present.has(id) && port.adminUp;
      if (status === "ACTIVE" && (!running || this.replugged.has(id))) down.push(id);
      else if (status !== "ACTIVE" && running && this.reportedAt.get(id) !== port.revision) up.set(id, port.revision);
    }
    if (up.size + down.length === 0) return [];
    const { failed } = await link.api.updateDevices({ up: [...up.keys()], down, refreshTunnels: false });
    for (const id of [...up.keys(), ...down]) {
      const revision = up.get(id);
      if (failed.includes(id)) {
        log.warn(`The server failed to take the report of port ${id}, of an ancillary bridge. It will be made again`);
        continue;
      }
      log.info(`Port ${id}, of an ancillary bridge, is reported ${revision === undefined ? "down" : "up"}`);
      this.replugged.delete(id);
      if (revision !== undefined) this.reportedAt.set(id, revision);
      else if (this.present.has(id)) this.due.add(id);
    }
    return ids.filter((id) => failed.includes(id));
  }

  /** Their reports are not this feature's to make. */
  private pluggedElsewhere(): Set<Uuid> {
    const vifs = [...(this.world.ovsdb.view?.bridges.values() ?? [])].flatMap(vifsOn);
    return portIdsOf(vifs.filter(({ portId, interface: row }) => portId && this.present.get(portId) !== row.uuid));
  }
}

// An ancillary bridge is somebody else's, and has its own name as its `bridge-id`. Its Neutron ports get no tag and no
// flow. They are only reported up and down.
import { CAN_FOLLOW, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { activeBinding, isSwitched, statusOn } from "../../model/decision.js";
import type { Port } from "../../model/objects.js";
import type { SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { portIdsOf, vifsOn } from "../../model/vif.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import { readPrimitive } from "../../neutron/decode/primitive.js";
import type { Push } from "../../neutron/decode/push.js";
import { bridgeNames } from "../../pipeline/bridge-rows.js";
import { StatusQueue, type Status } from "../../ports/status-queue.js";
import type { Overdue } from "../../util/backlog.js";

class AncillaryBridges implements Manager {
  readonly compileAhead = CAN_FOLLOW;
  readonly recheckMs = RECHECK_MS;
  private readonly queue: StatusQueue;
  private readonly task: ServerTask;
  private seen: SwitchView["bridges"] | undefined;
  private hasSeenBridge = false;
  /** The uuid of each port's Interface. */
  private present = new Map<Uuid, string>();
  /** Ports that were plugged again, and must pass through DOWN. */
  private readonly replugged = new Set<Uuid>();
  /** A port can stay DOWN after its report, such as while it waits for DHCP. It is reported once for each revision. */
  private readonly reportedAt = new Map<Uuid, number>();

  constructor(private readonly context: Context) {
    this.queue = new StatusQueue(context.log, {
      describe: (id) => `reporting port ${id}, of an ancillary bridge`,
      plugged: () => new Set([...this.pluggedElsewhere(), ...this.present.keys()]),
      judge: () => {
        const elsewhere = this.pluggedElsewhere();
        return (id, port) => this.statusFor(id, elsewhere.has(id) ? undefined : port);
      },
      reported: ({ id, revision }, status) => {
        this.replugged.delete(id);
        if (status === "up") this.reportedAt.set(id, revision);
        else if (this.present.has(id)) this.review(id);
      },
    });
    this.task = context.reportTask("report the ports of ancillary bridges", async (api, retries) => {
      if ((await this.queue.report(api, retries)) || (await this.queue.search(api, retries))) this.task.wake();
    });
  }

  observe(view: SwitchView): void {
    if (view.bridges === this.seen) return;
    this.seen = view.bridges;
    const ours = bridgeNames(this.context.settings);
    const bridges = [...view.bridges.values()].filter(
      ({ name, externalIds }) => externalIds["bridge-id"] === name && !ours.includes(name),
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
    if (bridges.length === 0 || this.hasSeenBridge) return;
    this.hasSeenBridge = this.queue.needsSearch = true;
    this.task.wake();
  }

  onPush({ type, objects }: Push): void {
    if (type !== "Port" || this.present.size === 0) return;
    for (const id of objects.flatMap((raw) => readPrimitive(raw)?.id ?? [])) if (this.present.has(id)) this.review(id);
  }

  invalidate(): void {
    for (const id of this.present.keys()) this.queue.add(id);
  }

  oldestDue(): Overdue | undefined {
    return this.queue.oldestDue;
  }

  private review(id: Uuid): void {
    this.queue.add(id);
    this.task.wake();
  }

  private statusFor(id: Uuid, port: Port | undefined): Status | undefined {
    const status =
      port && isSwitched(activeBinding(port) ?? { vifType: "" }) && statusOn(this.context.settings.host, port);
    if (status !== "ACTIVE") this.replugged.delete(id);
    if (!status) return undefined;
    const running = this.present.has(id) && port.adminUp;
    if (status === "ACTIVE") return !running || this.replugged.has(id) ? "down" : undefined;
    return running && this.reportedAt.get(id) !== port.revision ? "up" : undefined;
  }

  /** The ports that are on other bridges, whose reports are not this feature's to make. */
  private pluggedElsewhere(): Set<Uuid> {
    const vifs = [...(this.context.view()?.bridges.values() ?? [])].flatMap(vifsOn);
    return portIdsOf(vifs.filter(({ portId, interface: row }) => portId && this.present.get(portId) !== row.uuid));
  }
}

export const ancillary: Feature = { enabled: () => true, create: (context) => new AncillaryBridges(context) };

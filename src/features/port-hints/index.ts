// A port's `tx-steering` hint, which only the userspace datapath heeds. Hints are newer than the version of a port
// that the cache holds, so each revision is pulled once more, in the server's own version. No port waits for that.
import { CAN_FOLLOW, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { Host } from "../../model/host.js";
import { lastGood } from "../../model/resources.js";
import { type RowChange, differing } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { vifsOn } from "../../model/vif.js";
import type { NeutronReader } from "../../neutron/api.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Contribution } from "../../pipeline/contribution.js";
import type { RetrySchedule } from "../../tasks/retry-schedule.js";
import { knowsHints, steeringOf, TX_STEERING, type Steering } from "./decode.js";

const BATCH = 25;

interface Hint {
  readonly revision: number;
  readonly steering: Steering | null;
}

class PortHints implements Manager {
  readonly compileAhead = CAN_FOLLOW;
  readonly recheckMs = RECHECK_MS;
  private readonly task: ServerTask;
  private hints = new Map<Uuid, Hint>();
  /** The revisions whose hints are not known. */
  private due = new Map<Uuid, number>();
  /** Until a port has shown this, one port is pulled at a time. */
  private serverHasHints: boolean | undefined;

  constructor(private readonly context: Context) {
    this.task = context.readTask("pull port hints", (api, retries) => this.pull(api, retries));
  }

  compile({ view, settings, resources }: Host): Contribution {
    if (this.serverHasHints === false) return {};
    const known = this.hints;
    [this.hints, this.due] = [new Map<Uuid, Hint>(), new Map<Uuid, number>()];
    const lateRows = vifsOn(view.bridges.get(settings.bridges.integration)).flatMap((vif) => {
      const port = vif.portId && lastGood(resources.ports.get(vif.portId));
      if (!port) return [];
      const hint = known.get(port.id);
      // A port that is DOWN is about to get another revision, and the server has more urgent work.
      if (port.status === "ACTIVE" && hint?.revision !== port.revision) this.due.set(port.id, port.revision);
      if (!hint) return [];
      this.hints.set(port.id, hint);
      const otherConfig = differing(vif.interface.otherConfig, { [TX_STEERING]: hint.steering });
      const change: RowChange = { kind: "edit-interface", interface: vif.interface.uuid, edit: { otherConfig } };
      return otherConfig ? { owner: `interface/${vif.interface.name}`, changes: [change] } : [];
    });
    if (this.due.size > 0) this.task.wake();
    return { lateRows };
  }

  /** The server may have been upgraded. */
  invalidate(): void {
    if (this.serverHasHints === false) this.serverHasHints = undefined;
  }

  private async pull(api: NeutronReader, retries: RetrySchedule): Promise<void> {
    const batch = new Map(retries.pick(this.due, ([id]) => id, this.serverHasHints ? BATCH : 1));
    if (batch.size === 0 || this.serverHasHints === false) return;
    await retries.attempt([...batch.keys()], async () => {
      const ports = await api.pullObjects({ name: "Port", version: null }, { id: [...batch.keys()] });
      if (ports.length > 0) this.serverHasHints = ports.some(knowsHints);
      for (const [id, revision] of batch) {
        const port = ports.find((each) => each.id === id);
        this.due.delete(id);
        if (this.serverHasHints !== false) this.hints.set(id, { revision, steering: port ? steeringOf(port) : null });
      }
      if (this.serverHasHints) this.context.wake();
    });
    this.task.wake();
  }
}

export const portHints: Feature = {
  enabled: ({ bridges }) => bridges.datapathType === "netdev",
  create: (context) => new PortHints(context),
};

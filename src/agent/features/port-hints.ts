// A port's `tx-steering` hint, which only the userspace datapath heeds. Hints are newer than the version of a port
// that the mirror holds, so each revision is pulled once more, in the server's own version. No port waits for that.
import { lastGood } from "../../model/cloud.js";
import type { Host } from "../../model/host.js";
import type { RowChange } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { vifsOn } from "../../model/vif.js";
import { knowsHints, steeringOf, TX_STEERING, type Steering } from "../../neutron/decode/hints.js";
import { differing } from "../../pipeline/row-edits.js";
import type { Feature, FeatureEvents } from "../feature.js";
import type { World } from "../world.js";
import { Errands } from "./errands.js";

const BATCH = 25;

interface Hint {
  readonly revision: number;
  readonly steering: Steering | null;
}

export class PortHints implements Feature {
  private readonly errands: Errands;
  private hints = new Map<Uuid, Hint>();
  /** The revisions whose hints are not known. */
  private due = new Map<Uuid, number>();
  /** Until a port has shown it, one port is pulled at a time. */
  private serverHasHints: boolean | undefined;

  constructor(
    private readonly world: World,
    private readonly events: FeatureEvents,
  ) {
    const doubt = (): void => {
      if (this.serverHasHints === false) this.serverHasHints = undefined;
    };
    this.errands = new Errands(world, "pull port hints", () => this.pull(), doubt);
  }

  async afterFlows({ view, settings, cloud }: Host): Promise<void> {
    if (this.serverHasHints === false) return;
    const known = this.hints;
    [this.hints, this.due] = [new Map<Uuid, Hint>(), new Map<Uuid, number>()];
    const writes = vifsOn(view.bridges.get(settings.bridges.integration)).flatMap((vif) => {
      const port = vif.portId && lastGood(cloud.ports.get(vif.portId));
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
    if (this.due.size > 0) this.errands.wake();
    await this.events.writer.write("port hints", writes);
  }

  stop(): void {
    this.errands.stop();
  }

  private async pull(): Promise<void> {
    const { rests } = this.errands;
    const batch = new Map(rests.pick(this.due, ([id]) => id, this.serverHasHints ? BATCH : 1));
    if (batch.size === 0 || this.serverHasHints === false) return;
    await rests.attempt([...batch.keys()], async () => {
      const ports = await this.world.link.api.pullOwnVersion("Port", { id: [...batch.keys()] });
      if (ports.length > 0) this.serverHasHints = ports.some(knowsHints);
      for (const [id, revision] of batch) {
        const port = ports.find((each) => each.id === id);
        this.due.delete(id);
        if (this.serverHasHints !== false) this.hints.set(id, { revision, steering: port ? steeringOf(port) : null });
      }
      if (this.serverHasHints) this.events.wake();
    });
    this.errands.wake();
  }
}

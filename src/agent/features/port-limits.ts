// Which limits each port has. This half of the qos extension writes nothing.
import type { Cloud } from "../../model/cloud.js";
import type { Wiring } from "../../model/host.js";
import { limitsOf, type Limits } from "../../model/limits.js";
import { renewed } from "../../model/same.js";
import type { SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import type { Obstacle } from "../../model/wiring.js";
import type { Feature } from "../feature.js";

export class PortLimits implements Feature {
  /** Of the ports that have any. */
  limits: ReadonlyMap<Uuid, Limits> = new Map();
  private obstacles = new Map<Uuid, Obstacle>();

  constructor(private readonly source: { readonly cloud: Cloud }) {}

  observe(_view: SwitchView, ports: readonly Wiring[]): void {
    const limits = new Map<Uuid, Limits>();
    this.obstacles = new Map();
    for (const { portId } of ports) {
      const found = limitsOf(portId, this.source.cloud);
      if (found === undefined) continue;
      if ("reason" in found) this.obstacles.set(portId, found);
      const kept = "reason" in found ? this.limits.get(portId) : found;
      if (kept) limits.set(portId, kept);
    }
    this.limits = renewed(this.limits, limits);
  }

  obstacle({ portId }: Wiring): Obstacle | undefined {
    return this.obstacles.get(portId);
  }
}

// Logs each change of a port or an owner once.
import { sayLeftOut } from "../log/left-out.js";
import type { Log } from "../log/log.js";
import type { LeftOut } from "../model/cloud.js";
import { describeSegment, hasDevice } from "../model/host.js";
import type { Owner } from "../pipeline/part.js";
import { describePlug } from "./planner.js";
import type { Plug } from "./readiness.js";

export class Narrator {
  private readonly said = new WeakMap<Plug, unknown>();
  private readonly leftOut = new WeakMap<Plug, readonly LeftOut[] | undefined>();
  private setAside: ReadonlyMap<Owner, string> = new Map();

  constructor(private readonly log: Log) {}

  ports(plugs: readonly Plug[]): void {
    for (const plug of plugs) {
      const { obstacle, confirmed, vif, wiring } = plug;
      // The mirror says what cannot be read.
      sayLeftOut(this.log, `port ${vif.portId ?? ""}`, this.leftOut.get(plug), wiring?.leftOut);
      this.leftOut.set(plug, wiring?.leftOut);
      // A device that is still being opened, or an answer that is on its way, is no news.
      if (obstacle?.kind === "unknown" || (vif.interface.ofport ?? vif.interface.error) === undefined) continue;
      const news = obstacle?.reason ?? confirmed?.wiring;
      const before = this.said.get(plug);
      if (news === undefined || news === before) continue;
      this.said.set(plug, news);
      if (typeof news === "string") {
        const outcome = confirmed ? "keeps its last flows" : "is not wired";
        this.log[obstacle?.kind === "set-aside" ? "warn" : "info"](`${describePlug(plug)} ${outcome}: ${news}`);
      } else {
        const where = `${describeSegment(news.segment)}, local VLAN ${confirmed?.localVlan ?? "?"}`;
        const verb = !hasDevice(news) ? "prepared for a migration" : typeof before === "object" ? "updated" : "wired";
        this.log[plug.inherited && before === undefined ? "debug" : "info"](
          `${describePlug(plug)} is ${verb}: ${where}`,
        );
      }
    }
  }

  owners(setAside: ReadonlyMap<Owner, string>): void {
    for (const [owner, reason] of setAside) {
      if (this.setAside.get(owner) !== reason) this.log.warn(`Set aside ${owner}: ${reason}`);
    }
    this.setAside = new Map(setAside);
  }
}

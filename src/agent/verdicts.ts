// Keeps each plug's verdict for as long as nothing that it rests on has changed.
import { lastGood, type Cloud } from "../model/cloud.js";
import type { HostSettings } from "../model/host.js";
import { renewed, same } from "../model/same.js";
import type { SwitchView } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { decide, standingOf, type Verdict } from "../model/wiring.js";
import { withGuestVersion } from "../pipeline/trunks.js";
import { isSettled, type Plug } from "./readiness.js";

function noteGroups(plug: Plug): void {
  const groupIds = lastGood(plug.answer)?.groupIds;
  if (groupIds === undefined || same(groupIds, plug.groupChange?.groupIds)) return;
  const before = new Set(plug.groupChange?.groupIds);
  plug.groupChange = { groupIds, gained: groupIds.some((id) => !before.has(id)) };
}

export class Verdicts {
  private standings = new Map<Uuid, ReturnType<typeof standingOf>>();

  constructor(private readonly settings: HostSettings) {}

  /** Brings each plug's `answer` and `verdict` up to date. */
  of(plugs: readonly Plug[], view: SwitchView, cloud: Cloud): Verdict[] {
    const shifted = this.shiftedGroups(cloud);
    return plugs.map((plug) => {
      plug.answer = plug.vif.portId && cloud.ports.get(plug.vif.portId);
      const stands =
        isSettled(plug) && !(shifted.length > 0 && shifted.some((id) => plug.wiring?.groupIds.includes(id)));
      if (stands && plug.verdict) return plug.verdict;
      noteGroups(plug);
      return (plug.verdict = renewed(plug.verdict, decide(withGuestVersion(plug.vif, view), cloud, this.settings)));
    });
  }

  /** The groups whose standing has changed since the last call. A new rule or member of a group seldom does that. */
  private shiftedGroups(cloud: Cloud): Uuid[] {
    const before = this.standings;
    this.standings = new Map(Array.from(cloud.groups.keys(), (id) => [id, standingOf(id, cloud)]));
    return [...before.keys()].filter((id) => !same(before.get(id), this.standings.get(id)));
  }
}

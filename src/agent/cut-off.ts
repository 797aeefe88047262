// The running ports that a first write of flows would cut off. The agent holds for them, and `check` and `plan` say so.
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import { lastGood } from "../model/cloud.js";
import { Key } from "../model/vif.js";
import { activeBinding } from "../model/wiring.js";
import type { Owner } from "../pipeline/part.js";
import type { Inheritance } from "./inheritance.js";
import { describePlug } from "./planner.js";
import type { Plug } from "./readiness.js";

export interface CutOff {
  /** Names the port. */
  readonly reason: string;
  /** The setting that is the cause, if one is. */
  readonly option?: OptionName;
}

const OPTIONS = ["[ovs] bridge_mappings", "[agent] tunnel_types"] as const;

function boundHost({ answer }: Plug): string | undefined {
  const port = lastGood(answer);
  return port?.adminUp && port.deviceOwner.startsWith("compute:") ? activeBinding(port)?.host || undefined : undefined;
}

/** Of a port's owners that are set aside, only its uplink counts. A tenant has a say in all the others. */
export function findCutOffs(
  plugs: readonly Plug[],
  { host }: Settings,
  { pipeline }: Inheritance,
  ownersAside: (plug: Plug) => readonly Owner[],
): CutOff[] {
  const running = pipeline === "none" ? [] : plugs.filter(({ inherited }) => inherited);
  const cutOff = (plug: Plug, why: string, option?: OptionName): CutOff => ({
    reason: `${describePlug(plug)} would be cut off: ${why}`,
    option,
  });
  // Another agent leaves no record of its name. But the guests of a host are not all leftovers of migrations.
  const hosts = new Set(running.flatMap((plug) => boundHost(plug) ?? []));
  const isFormerName = (name: string, { vif }: Plug): boolean =>
    pipeline === "other" ? hosts.size === 1 : !!vif.interface.externalIds[Key.reported]?.includes(` host=${name} `);
  return running.flatMap((plug) => {
    const { obstacle, wiring } = plug;
    if (wiring && !ownersAside(plug).some((owner) => owner.endsWith("/uplink"))) return [];
    if (obstacle?.kind === "set-aside") {
      const option = OPTIONS.find((name) => obstacle.reason.endsWith(` is not in ${name.replace(/.* /, "")}`));
      return cutOff(plug, obstacle.reason, option);
    }
    const bound = obstacle?.kind === "refused" ? boundHost(plug) : undefined;
    if (bound === undefined || bound === host || !isFormerName(bound, plug)) return [];
    return cutOff(plug, `it is bound to host ${bound}, and this agent calls its host ${host}`, "[DEFAULT] host");
  });
}

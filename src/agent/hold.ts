// The first write of flows replaces all that the switch has. So it waits until no running guest would be left out.
import type { OptionName } from "../config/options.js";
import type { AdoptedState } from "../dataplane/adoption.js";
import { activeBinding } from "../model/decision.js";
import type { HostSettings } from "../model/host.js";
import { lastGood } from "../model/resources.js";
import { Key } from "../model/vif.js";
import { describePort } from "../ports/port-table.js";
import type { PortState } from "../ports/state.js";

/** A running port that the first write would cut off. */
interface CutOff {
  /** Names the port. */
  readonly reason: string;
  /** The setting that is the cause, if one is. */
  readonly option?: OptionName;
}

export interface Hold {
  readonly reason: string;
  /** The agent is only waiting for answers that are on their way. */
  readonly syncing: boolean;
  readonly cutOffs?: readonly CutOff[];
}

const OPTIONS = ["[ovs] bridge_mappings", "[agent] tunnel_types"] as const;

/** A port that has been described once is not waited for again, or its tenant could hold the host by changing it. */
export function holdForAnswers(ports: readonly PortState[]): Hold | undefined {
  const adopted = ports.filter((port) => port.adopted);
  const unknown = adopted.filter(({ config, blocker }) => !config && blocker?.kind === "unknown").length;
  const reason = `waiting for the server to describe ${unknown} of ${adopted.length} ports`;
  return unknown > 0 ? { reason, syncing: true } : undefined;
}

function boundHost({ answer }: PortState): string | undefined {
  const port = lastGood(answer);
  return port?.adminUp && port.deviceOwner.startsWith("compute:") ? activeBinding(port)?.host || undefined : undefined;
}

/** A refused flow holds the host only if it is a network's uplink. A tenant could cause the refusal of any other. */
export function holdForCutOffs(
  ports: readonly PortState[],
  { host }: HostSettings,
  { pipeline }: AdoptedState,
  lacksUplink: (port: PortState) => boolean = () => false,
): Hold | undefined {
  const running = pipeline === "none" ? [] : ports.filter(({ adopted }) => adopted);
  const cutOff = (port: PortState, why: string, option?: OptionName): CutOff => ({
    reason: `${describePort(port)} would be cut off: ${why}`,
    option,
  });
  // Another agent records no host name. If all guests are bound to one other host, this host must have had that name.
  const hosts = new Set(running.flatMap((port) => boundHost(port) ?? []));
  const isFormerName = (name: string, { vif }: PortState): boolean =>
    pipeline === "other" ? hosts.size === 1 : !!vif.interface.externalIds[Key.reported]?.includes(` host=${name} `);
  const cutOffs = running.flatMap((port) => {
    const { blocker, config } = port;
    if (config && !lacksUplink(port)) return [];
    if (blocker?.kind === "quarantined") {
      const option = OPTIONS.find((name) => blocker.reason.endsWith(` is not in ${name.replace(/.* /, "")}`));
      return cutOff(port, blocker.reason, option);
    }
    const bound = blocker?.kind === "refused" ? boundHost(port) : undefined;
    if (bound === undefined || bound === host || !isFormerName(bound, port)) return [];
    return cutOff(port, `it is bound to host ${bound}, and this agent calls its host ${host}`, "[DEFAULT] host");
  });
  return cutOffs[0] && { reason: cutOffs[0].reason, syncing: false, cutOffs };
}

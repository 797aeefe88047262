// A feature's part in `holdfast trace`.
import type { Output, PortStatus, Trace, TunnelPeer } from "../control/shapes.js";
import type { PortConfig } from "../model/host.js";
import type { Resources } from "../model/resources.js";
import type { PortRow, SwitchView } from "../model/switch.js";
import type { Family, Ip, Mac, Uuid } from "../model/values.js";
import { type Vif, vifOf } from "../model/vif.js";
import type { Step, TraceText } from "../ovs/openflow/trace.js";
import type { PortState } from "../ports/state.js";

/** What the switch has done with a packet, up to a router or all the way. */
export interface TracedLeg extends Pick<TraceText, "steps" | "tunnels"> {
  readonly view: SwitchView;
  readonly resources: Resources;
  readonly ports: readonly PortState[];
  readonly family: Family;
  /** Each is absent if that end lies beyond the uplink. */
  readonly sender: PortState | undefined;
  readonly receiver: PortState | undefined;
  /** The devices that the packet leaves through. `vlan` is its tag there, or 0. */
  readonly deliveries: readonly { readonly bridge: string; readonly name: string; readonly vlan: number }[];
}

/** The packet leaves through this device. `row` is the port of br-int that it stands for, if any. */
export function outputOf({ bridge, name, vlan }: TracedLeg["deliveries"][number], row: PortRow | undefined): Output {
  const portId = (row && vifOf(row)?.claim) ?? null;
  return {
    kind: portId === null ? "interface" : "port",
    bridge,
    interface: name,
    portId,
    peer: null,
    vlan: vlan || null,
  };
}

export interface Tracer {
  /** Where the port's frames enter the switch, if not at its own interface. */
  entryOf?(vif: Vif, view: SwitchView): { bridge: string; vif: Vif; vlan: number } | undefined;
  /** The MAC that has this address on the port's network, on another host. */
  remoteMacOf?(port: PortConfig, address: Ip): Mac | undefined;
  /** The purpose of a step on one of the feature's own bridges, or null if it has none. Nothing for other bridges. */
  purposeOf?(step: Step, view: SwitchView): string | null | undefined;
  /** Says why a packet that the switch lets through may still be lost. */
  obstacleOf?(leg: TracedLeg): Promise<string | undefined>;
  /** Its part of what `holdfast ports` shows. */
  describe?(port: PortState, view: SwitchView): Partial<PortStatus>;
  /** The hosts that it has tunnels to. */
  peersOf?(view: SwitchView): TunnelPeer[];
  /** The meters that enforce ports' limits. */
  limitMeters?(): { readonly id: number; readonly portId: Uuid }[];
  explain?(leg: TracedLeg): Partial<Pick<Trace, "filters" | "qos" | "outputs">>;
}

// The patch ports that join br-int to the other bridges.
import { createHash } from "node:crypto";
import type { HostSettings, LocalSegment } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import { ofportOf } from "../model/vif.js";

export interface Patch {
  /** The bridge at the far end. */
  readonly bridge: string;
  /** The port on br-int. */
  readonly inner: string;
  readonly outer: string;
}

const LONGEST_NAME = 15;

/** Shortened as Neutron does it, so that both agents find the same ports. */
function patchName(prefix: string, bridge: string): string {
  if (prefix.length + bridge.length <= LONGEST_NAME) return prefix + bridge;
  return prefix + bridge.slice(0, 5) + createHash("sha1").update(bridge).digest("hex").slice(0, 6);
}

export function physicalPatch(bridge: string): Patch {
  return { bridge, inner: patchName("int-", bridge), outer: patchName("phy-", bridge) };
}

export function tunnelPatch({ bridges }: HostSettings): Patch {
  return { bridge: bridges.tunnel, inner: bridges.patchToTunnel, outer: bridges.patchFromTunnel };
}

export function patchesOf(settings: HostSettings): Patch[] {
  const physical = [...settings.bridges.mappings.values()].map(physicalPatch);
  return settings.tunnels ? [...physical, tunnelPatch(settings)] : physical;
}

/** The way out of the host for a segment. A local network has none. */
export function patchFor(segment: LocalSegment, settings: HostSettings): Patch | undefined {
  if (segment.type === "local") return undefined;
  if (!("physnet" in segment)) return tunnelPatch(settings);
  const bridge = settings.bridges.mappings.get(segment.physnet);
  return bridge === undefined ? undefined : physicalPatch(bridge);
}

export function innerOfport(patch: Patch | undefined, view: SwitchView, settings: HostSettings): number | undefined {
  return patch && ofportOf(view.bridges.get(settings.bridges.integration), patch.inner);
}

export function outerOfport(patch: Patch, view: SwitchView): number | undefined {
  return ofportOf(view.bridges.get(patch.bridge), patch.outer);
}

import type { Port } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { activeBinding } from "../../model/decision.js";

interface SubPort {
  readonly portId: Uuid;
  /** The tag that the guest puts on this port's frames. */
  readonly vlan: number;
}

export interface Trunk {
  readonly id: Uuid;
  readonly parentId: Uuid;
  readonly status: string;
  /** Sorted by port id. */
  readonly subPorts: readonly SubPort[];
}

/** Where the server binds the subports. During a live migration that is already the target. */
export function trunkHostOf(parent: Port): string | undefined {
  const binding = activeBinding(parent);
  return binding?.migratingTo ?? binding?.host;
}

export function isBoundAsSubPort(port: Port, host: string): boolean {
  const binding = activeBinding(port);
  return port.deviceOwner === "trunk:subport" && binding?.host === host && binding.vifType !== "binding_failed";
}

// os-vif plugs guests through tcp:127.0.0.1:6640. No distribution makes ovsdb-server listen there: on a new host, it is
// the L2 agent that adds the Manager row.
import type { Settings } from "../config/settings.js";
import type { RowChange, SwitchView } from "../model/switch.js";
import type { Machine } from "./world.js";

const [ADDRESS, PORT] = ["127.0.0.1", 6640];

function hasManager({ managers }: SwitchView): boolean {
  return managers.some((target) => target.split(":", 2).join(":") === `ptcp:${PORT}`);
}

/**
 * As for the Python agent, the row is the agent's business only if its own `ovsdb_connection` is that address. Nor is
 * it if ovsdb-server listens there because its command line says so.
 */
export function keepsManager({ ovsdb }: Settings, view: SwitchView, machine: Machine): boolean {
  return ovsdb.connections[0] === `tcp:${ADDRESS}:${PORT}` && (hasManager(view) || !machine.listensOn(PORT));
}

export function managerChanges({ bridges }: Settings, view: SwitchView): RowChange[] {
  const inactivityProbeMs = bridges.controller.inactivityProbeSeconds * 1000;
  return hasManager(view) ? [] : [{ kind: "add-manager", target: `ptcp:${PORT}:${ADDRESS}`, inactivityProbeMs }];
}

// The rows that carry a restart of ovs-vswitchd: `flow-restore-wait`, and the type of each Controller row.
import type { ControllerRow, BridgeRow, RowChange, SwitchChange, SwitchView } from "../model/switch.js";
import { ALL_PROTOCOLS } from "./bridge-rows.js";

const KEY = "flow-restore-wait";
/** ovs-vswitchd reads the value in any case. ovs-ctl removes the key only if it is "true", and so leaves this one. */
const OURS = "TRUE";
/** On a Controller row that has been retyped. The value is the type that it had. */
const FORMER_TYPE = "holdfast-former-type";

export const SET_WAIT: SwitchChange = { kind: "edit-switch", otherConfig: { [KEY]: OURS } };
export const END_WAIT: SwitchChange = { kind: "edit-switch", otherConfig: { [KEY]: null } };

/** Who has set `flow-restore-wait`, if anybody. */
export function waitOwner({ otherConfig }: SwitchView): "holdfast" | "other" | undefined {
  const value = otherConfig[KEY];
  return value === OURS ? "holdfast" : value?.toLowerCase() === "true" ? "other" : undefined;
}

/** Without a type, a target that listens is a service. */
function isPrimary({ type, target }: ControllerRow): boolean {
  return type ? type === "primary" : !target.startsWith("p");
}

function retype(bridge: BridgeRow, { uuid }: ControllerRow, type: string | null, former: string | null): RowChange {
  return {
    kind: "edit-controller",
    bridge: bridge.uuid,
    controller: uuid,
    edit: { type, externalIds: { [FORMER_TYPE]: former } },
  };
}

/**
 * A bridge is given its controllers when the wait ends, and its first primary controller flushes its flows and meters.
 * A service controller does not.
 */
export function toServices(view: SwitchView, names: Iterable<string>): RowChange[] {
  return [...names]
    .flatMap((name) => view.bridges.get(name) ?? [])
    .flatMap((bridge) =>
      bridge.controllers.filter(isPrimary).map((row) => retype(bridge, row, "service", row.type ?? "")),
    );
}

/**
 * The daemon counts a controller as a service until `protocols` next changes, and then flushes the bridge. A returning
 * Python agent adds the versions that it misses, so they are added during the wait, while there is no controller.
 */
export function completeProtocols(view: SwitchView, names: Iterable<string>): RowChange[] {
  return [...names].flatMap((name) => {
    const bridge = view.bridges.get(name);
    const addProtocols = ALL_PROTOCOLS.filter((version) => !bridge?.protocols.includes(version));
    return bridge && addProtocols.length > 0
      ? { kind: "edit-bridge", bridge: bridge.uuid, edit: { addProtocols } }
      : [];
  });
}

/** A returning Python agent would get no packet-ins as a service. Retyping a row that is in use flushes nothing. */
export function toFormerTypes(view: SwitchView): RowChange[] {
  return [...view.bridges.values()].flatMap((bridge) =>
    bridge.controllers.flatMap((row) => {
      const former = row.externalIds[FORMER_TYPE];
      return former === undefined ? [] : retype(bridge, row, former === "primary" ? former : null, null);
    }),
  );
}

/** Whether holdfast has written anything for a restart, and has yet to undo it. */
export function hasLeftovers(view: SwitchView): boolean {
  return waitOwner(view) === "holdfast" || toFormerTypes(view).length > 0;
}

// The rows of the bridges and their patch ports. What is already right is never written.
import type { HostSettings } from "../model/host.js";
import {
  type BridgeEdit,
  type BridgeRow,
  type MapEdit,
  type RowChange,
  type SwitchView,
  differing,
} from "../model/switch.js";
import { familyOf } from "../model/values.js";
import { patchesOf } from "./patches.js";

const NEEDED_PROTOCOLS = ["OpenFlow10", "OpenFlow13", "OpenFlow14"];
export const ALL_PROTOCOLS = [...NEEDED_PROTOCOLS, "OpenFlow11", "OpenFlow12", "OpenFlow15"];
/** Neutron's name for the peer of a patch port that must not pass anything yet. */
const NO_PEER = "nonexistent-peer";
const NO_UNREGISTERED = "mcast-snooping-disable-flood-unregistered";
const FLOOD = "mcast-snooping-flood";

const isEmpty = (edit: object): boolean => Object.values(edit).every((value) => value === undefined);

/** br-int comes last: the others must be ready for a network before it sends them one. */
export function bridgeNames(settings: HostSettings): string[] {
  return [...patchesOf(settings).map(({ bridge }) => bridge), settings.bridges.integration];
}

/**
 * An empty list allows every version, and is spelled out when the bridge is claimed. Otherwise a returning Python agent
 * would add its own, the bridge would hang up on it, and Neutron 28's can stall on the connection that it has lost.
 */
function missingProtocols(row: BridgeRow | undefined): string[] {
  if (row?.protocols.length) return NEEDED_PROTOCOLS.filter((version) => !row.protocols.includes(version));
  return row?.controllers.length ? [] : ALL_PROTOCOLS;
}

/**
 * An IGMP option that is unset keeps what the Python agent wrote, since its releases differ. On a new host it floods,
 * as Neutron 21 does: without a querier, anything else stops multicast once an entry has aged out.
 */
function bridgeEdit({ bridges }: HostSettings, name: string, row: BridgeRow | undefined): BridgeEdit {
  const { address, port, inactivityProbeSeconds } = bridges.controller;
  const target = `tcp:${familyOf(address) === 6 ? `[${address}]` : address}:${port}`;
  const integration = name === bridges.integration;
  const snooping = integration && bridges.igmp.snooping;
  const floodUnregistered =
    bridges.igmp.floodUnregistered ?? row?.otherConfig[NO_UNREGISTERED]?.toLowerCase() !== "true";
  const missing = missingProtocols(row);
  return {
    failMode: row?.failMode === "secure" ? undefined : "secure",
    datapathType: row && (row.datapathType || "system") === bridges.datapathType ? undefined : bridges.datapathType,
    addProtocols: missing.length > 0 ? missing : undefined,
    mcastSnooping: integration && (row?.mcastSnooping ?? false) !== snooping ? snooping : undefined,
    otherConfig: differing(row?.otherConfig ?? {}, {
      // In-band control adds hidden flows that outrank every filter, for a controller and for a manager alike.
      "disable-in-band": "true",
      "mac-table-size": String(bridges.macTableSize),
      ...(snooping && { [NO_UNREGISTERED]: String(!floodUnregistered) }),
    }),
    // Gaining its first controller flushes a bridge. With this row there, a returning Python agent does not cause that.
    addController: row?.controllers.length ? undefined : { target, inactivityProbeMs: inactivityProbeSeconds * 1000 },
  };
}

/** Makes br-int and br-tun, and claims the physical bridges, which are the operator's to make. */
function bridgeChanges(settings: HostSettings, view: SwitchView): RowChange[] {
  const physical = new Set(settings.bridges.mappings.values());
  return bridgeNames(settings).flatMap((name): RowChange[] => {
    const row = view.bridges.get(name);
    const edit = bridgeEdit(settings, name, row);
    if (row === undefined) return physical.has(name) ? [] : [{ kind: "add-bridge", name, edit }];
    return isEmpty(edit) ? [] : [{ kind: "edit-bridge", bridge: row.uuid, edit }];
  });
}

/** Each is a transaction of its own, in this order. */
export interface BridgeSteps {
  /**
   * A bridge that gains its first controller in standalone mode fails open at once if the inactivity probe is 0. The
   * hidden flow that Open vSwitch then adds stays in secure mode.
   */
  readonly secure: RowChange[];
  readonly claim: RowChange[];
  /** After the flows. A bridge that has a controller keeps them when it turns secure, and forwards until then. */
  readonly close: RowChange[];
}

export function bridgeSteps(settings: HostSettings, view: SwitchView): BridgeSteps {
  const steps: BridgeSteps = { secure: [], claim: [], close: [] };
  for (const change of bridgeChanges(settings, view)) {
    if (change.kind !== "edit-bridge" || change.edit.failMode === undefined) {
      steps.claim.push(change);
      continue;
    }
    const { failMode, addController, ...rest } = change.edit;
    steps[addController ? "secure" : "close"].push({ ...change, edit: { failMode } });
    if (!isEmpty(rest)) steps.claim.push({ ...change, edit: rest });
  }
  return steps;
}

interface PatchEnd {
  readonly bridge: BridgeRow;
  readonly name: string;
  readonly peer: string;
  readonly otherConfig: MapEdit;
}

function patchEnds(
  settings: HostSettings,
  view: SwitchView,
  wanted: (bridge: string) => boolean = () => true,
): PatchEnd[] {
  const { snooping, flood, floodReports } = settings.bridges.igmp;
  const integration = view.bridges.get(settings.bridges.integration);
  return patchesOf(settings).flatMap(({ bridge, inner, outer }) => {
    const far = view.bridges.get(bridge);
    if (integration === undefined || far === undefined || !wanted(bridge)) return [];
    const flooding = flood ?? integration.ports.get(inner)?.otherConfig[FLOOD]?.toLowerCase() !== "false";
    const igmp = { [FLOOD]: String(flooding), "mcast-snooping-flood-reports": String(floodReports) };
    return [
      { bridge: integration, name: inner, peer: outer, otherConfig: snooping ? igmp : {} },
      { bridge: far, name: outer, peer: inner, otherConfig: {} },
    ];
  });
}

/** Patch ports are born without a peer: joined before their flows exist, they would let any VLAN across. */
export function missingPatchChanges(settings: HostSettings, view: SwitchView): RowChange[] {
  return patchEnds(settings, view).flatMap(({ bridge, name }): RowChange[] => {
    const found = bridge.ports.get(name)?.interfaces[0];
    const edit = { type: "patch", options: { peer: NO_PEER } };
    if (found === undefined) return [{ kind: "add-port", bridge: bridge.uuid, name, interfaceEdit: edit }];
    return found.type === "patch" ? [] : [{ kind: "edit-interface", interface: found.uuid, edit }];
  });
}

/** Joins the patch ports, and makes them trunks of every VLAN. Only for bridges whose flows are in place. */
export function patchChanges(
  settings: HostSettings,
  view: SwitchView,
  hasFlows: (bridge: string) => boolean,
): RowChange[] {
  const changes: RowChange[] = [];
  for (const { bridge, name, peer, otherConfig } of patchEnds(settings, view, hasFlows)) {
    const row = bridge.ports.get(name);
    const found = row?.interfaces[0];
    if (row === undefined || found?.ofport === undefined) continue;
    const options = differing(found.options, { peer });
    if (options) changes.push({ kind: "edit-interface", interface: found.uuid, edit: { options } });
    const narrowed = row.tag !== undefined || row.trunks.length > 0 || (row.vlanMode ?? "trunk") !== "trunk";
    if (narrowed || differing(row.otherConfig, otherConfig)) {
      changes.push({ kind: "edit-port", port: row.uuid, edit: { tag: null, trunks: [], vlanMode: null, otherConfig } });
    }
  }
  return changes;
}

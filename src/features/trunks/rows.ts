// A trunk's guest is plugged into a bridge of its own, which sorts its frames by VLAN. A pair of patch ports joins that
// bridge to br-int for the parent and for each subport. The end on br-int is a Neutron port like any other.
import { lastGood, type Answer, type Resources } from "../../model/resources.js";
import {
  type BridgeRow,
  type MapEdit,
  type PortEdit,
  type PortRow,
  type RowChange,
  type SwitchView,
  differing,
} from "../../model/switch.js";
import type { Trunk } from "./rpc.js";
import type { Uuid } from "../../model/values.js";
import { DEAD_VLAN, guardOf, isMarked, Key, liveTag, vifOf, type Vif } from "../../model/vif.js";
import { awaitsGuest } from "../../model/decision.js";

const BRIDGE_NAME = /^tbr-[0-9a-f]{8}-[0-9a-f]$/;
const PATCH_NAME = /^[ts]p[it]-[0-9a-f]{8}-[0-9a-f]{2}$/;
const SEALED: PortEdit = { tag: DEAD_VLAN, trunks: [DEAD_VLAN], vlanMode: "trunk" };

export interface TrunkBridge {
  readonly row: BridgeRow;
  /** The guest's interface, which names the parent port. */
  readonly guest?: Vif;
  /** It has nothing but its own port and patch ports. */
  readonly vacant: boolean;
  readonly patches: readonly PortRow[];
}

/** All that one trunk's rows depend on besides its own bridge. */
export interface Surroundings {
  readonly integration: BridgeRow;
  readonly ports: Resources["ports"];
  readonly host: string;
}

export function trunkBridgeName(trunkId: Uuid): string {
  return `tbr-${trunkId.slice(0, 10)}`;
}

/** `tp` is for a parent and `sp` for a subport. `i` is the end on br-int, and `t` the one on the trunk's bridge. */
function patchName(kind: "tp" | "sp", end: "i" | "t", portId: Uuid): string {
  return `${kind}${end}-${portId.slice(0, 11)}`;
}

export function peerName(name: string): string {
  return `${name.slice(0, 2)}${name[2] === "i" ? "t" : "i"}${name.slice(3)}`;
}

function isTrunkPatch({ name, interfaces }: PortRow): boolean {
  return interfaces[0]?.type === "patch" && PATCH_NAME.test(name);
}

export function trunkBridgeOf(row: BridgeRow): TrunkBridge | undefined {
  if (!BRIDGE_NAME.test(row.name)) return undefined;
  const ports = [...row.ports.values()].filter(({ name }) => name !== row.name);
  const others = ports.filter((port) => !isTrunkPatch(port));
  const guest = others.map(vifOf).find((vif) => vif?.portId !== undefined);
  return { row, guest, vacant: others.length === 0, patches: ports.filter(isTrunkPatch) };
}

export function trunkBridgesOf(view: SwitchView): TrunkBridge[] {
  return [...view.bridges.values()].flatMap((row) => trunkBridgeOf(row) ?? []);
}

/** Where a port of br-int leads, if it belongs to a trunk. The parent's VLAN is 0. */
export function trunkBehind(view: SwitchView, inner: PortRow): { bridge: TrunkBridge; vlan: number } | undefined {
  if (!isTrunkPatch(inner)) return undefined;
  const name = peerName(inner.name);
  const row = [...view.bridges.values()].find(({ ports }) => ports.has(name));
  const bridge = row && trunkBridgeOf(row);
  return bridge && { bridge, vlan: bridge.row.ports.get(name)?.tag ?? 0 };
}

/** The port of br-int that the guest's frames with this VLAN go to. */
export function innerPortOf({ patches }: TrunkBridge, vlan: number, integration: BridgeRow): PortRow | undefined {
  const outer = patches.find(({ tag = 0 }) => tag === vlan);
  return outer && integration.ports.get(peerName(outer.name));
}

/**
 * A parent's version is its guest's. The Python agent does not copy it to br-int, and holdfast can only do so after
 * its first flows, which must not close the port.
 */
export function withGuestVersion(vif: Vif, view: SwitchView): Vif {
  const bridge = vif.row.name.startsWith("tpi-") ? trunkBehind(view, vif.row)?.bridge : undefined;
  const guest = bridge?.guest;
  const isJoined = guest?.claim === vif.claim && guest.interface.externalIds.bridge_name === bridge?.row.name;
  return isJoined && guest.version !== vif.version ? { ...vif, version: guest.version } : vif;
}

function deletion(bridge: BridgeRow, port: PortRow): RowChange {
  return { kind: "delete-port", bridge: bridge.uuid, port: port.uuid };
}

function unplug({ row }: TrunkBridge, patches: readonly PortRow[], integration: BridgeRow): RowChange[] {
  return patches.flatMap((outer) => {
    const inner = integration.ports.get(peerName(outer.name));
    return [deletion(row, outer), ...(inner ? [deletion(integration, inner)] : [])];
  });
}

/** Ends on br-int that lead nowhere, as when os-vif has deleted the trunk's bridge. */
export function orphanChanges(integration: BridgeRow, bridges: readonly TrunkBridge[]): RowChange[] {
  const joined = new Set(bridges.flatMap(({ patches }) => patches.map(({ name }) => peerName(name))));
  const changes: RowChange[] = [];
  for (const port of integration.ports.values()) {
    if (port.name[2] === "i" && isTrunkPatch(port) && !joined.has(port.name)) changes.push(deletion(integration, port));
  }
  return changes;
}

interface Pair {
  readonly outer: string;
  /** 0 takes the untagged frames alone. Without any tag the parent would get the subports' broadcasts too. */
  readonly tag: number;
  readonly externalIds: MapEdit;
}

function pairsOf(trunk: Trunk, guest: Vif, ports: Resources["ports"]): Pair[] {
  const identity = (portId: Uuid): MapEdit => {
    const mac = lastGood(ports.get(portId))?.mac;
    return { [Key.id]: portId, ...(mac && { "attached-mac": mac }) };
  };
  const parent = { ...identity(trunk.parentId), [Key.version]: guest.version ?? null };
  return [
    { outer: patchName("tp", "t", trunk.parentId), tag: 0, externalIds: parent },
    ...trunk.subPorts.map(({ portId, vlan }) => ({
      outer: patchName("sp", "t", portId),
      tag: vlan,
      externalIds: identity(portId),
    })),
  ];
}

function endChanges(bridge: BridgeRow, name: string, { externalIds }: Pair, portEdit: PortEdit): RowChange[] {
  const options = { peer: peerName(name) };
  const found = bridge.ports.get(name)?.interfaces[0];
  if (found === undefined) {
    const interfaceEdit = { type: "patch", options, externalIds };
    return [{ kind: "add-port", bridge: bridge.uuid, name, portEdit, interfaceEdit }];
  }
  const edit = { options: differing(found.options, options), externalIds: differing(found.externalIds, externalIds) };
  return (edit.options ?? edit.externalIds) ? [{ kind: "edit-interface", interface: found.uuid, edit }] : [];
}

function pairChanges({ row, guest }: TrunkBridge, pair: Pair, { integration, ports, host }: Surroundings): RowChange[] {
  const outer = row.ports.get(pair.outer);
  const inner = peerName(pair.outer);
  const expected =
    guest?.portId !== undefined &&
    (guest.interface.ofport !== undefined || awaitsGuest(guest, ports.get(guest.portId), host));
  // Either the guest's device is not there yet, or the trunk that this subport has left still has the name.
  if (!outer && (!expected || integration.ports.has(inner))) return [];
  const access = { tag: pair.tag, trunks: [], vlanMode: "access" };
  const changes = [...endChanges(row, pair.outer, pair, access), ...endChanges(integration, inner, pair, SEALED)];
  if (outer && (outer.tag !== pair.tag || (outer.vlanMode ?? "access") !== "access"))
    changes.push({ kind: "edit-port", port: outer.uuid, edit: access });
  return changes;
}

/** The Python agent reads this record to clean up a trunk. It lists the subports in no order. */
function recordOf(trunk: Trunk, guest: Vif): MapEdit {
  const ids = trunk.subPorts.map(({ portId }) => portId);
  const written = guest.interface.externalIds.subport_ids;
  const listed = written
    ?.match(/[0-9a-f-]{36}/g)
    ?.sort()
    .join();
  const unchanged = written !== undefined && (listed ?? "") === ids.join();
  return { trunk_id: trunk.id, subport_ids: unchanged ? written : JSON.stringify(ids) };
}

function guestChanges(guest: Vif, record: MapEdit): RowChange[] {
  const externalIds = differing(guest.interface.externalIds, record);
  if (externalIds === undefined) return [];
  return [{ kind: "edit-interface", interface: guest.interface.uuid, edit: { externalIds }, guard: guardOf(guest) }];
}

/** The trunk that this bridge is for, if the server has it. */
export function trunkOf({ row }: TrunkBridge, answer: Answer<Trunk> | undefined): Trunk | undefined {
  const trunk = lastGood(answer);
  return trunk && trunkBridgeName(trunk.id) === row.name ? trunk : undefined;
}

/** A port that was taken over has a tag, but no `holdfast-reported` until it has been reported again. */
function wasWired(row: PortRow | undefined): boolean {
  return row !== undefined && (liveTag(row) ?? row.interfaces[0]?.externalIds[Key.reported]) !== undefined;
}

/** One transaction towards the trunk's rows. `answer` is the trunk that the server has for the guest's port. */
export function trunkChanges(
  bridge: TrunkBridge,
  answer: Answer<Trunk> | undefined,
  surroundings: Surroundings,
): RowChange[] {
  const { integration, ports } = surroundings;
  const { row, guest, vacant, patches } = bridge;
  if (guest === undefined) return vacant ? unplug(bridge, patches, integration) : [];
  if (guest.interface.externalIds.bridge_name !== row.name) {
    // A guest that was plugged again needs a new parent port: Nova waits for that port to pass through DOWN.
    const reported = patches.filter(
      ({ name }) => name.startsWith("tp") && wasWired(integration.ports.get(peerName(name))),
    );
    return [...unplug(bridge, reported, integration), ...guestChanges(guest, { bridge_name: row.name })];
  }
  if (answer === undefined || answer.kind === "unreadable") return [];
  const trunk = trunkOf(bridge, answer);
  if (trunk === undefined) return unplug(bridge, patches, integration);
  const pairs = pairsOf(trunk, guest, ports);
  const wanted = new Set(pairs.map(({ outer }) => outer));
  const unwanted = patches.filter(({ name }) => !wanted.has(name));
  return [
    ...unplug(bridge, unwanted, integration),
    ...pairs.flatMap((pair) => pairChanges(bridge, pair, surroundings)),
    ...guestChanges(guest, recordOf(trunk, guest)),
  ];
}

/** The trunk's ports, its parent included, that are not joined to br-int as it says or not marked as installed. */
export function unwiredPorts({ row }: TrunkBridge, trunk: Trunk, integration: BridgeRow): Uuid[] {
  const lacks = (kind: "tp" | "sp", portId: Uuid, tag: number): boolean => {
    const inner = integration.ports.get(patchName(kind, "i", portId));
    const vif = inner && vifOf(inner);
    return !vif || !isMarked(vif) || row.ports.get(patchName(kind, "t", portId))?.tag !== tag;
  };
  const subPorts = trunk.subPorts.flatMap(({ portId, vlan }) => (lacks("sp", portId, vlan) ? portId : []));
  return lacks("tp", trunk.parentId, 0) ? [trunk.parentId, ...subPorts] : subPorts;
}

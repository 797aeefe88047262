// The agent's ports, as operators and `wait-port` ask about them.
import type { Snapshot } from "../agent/snapshot.js";
import { Exit, Failure } from "../control/protocol.js";
import type { PortStateName, PortStatus, PortWait } from "../control/shapes.js";
import { hasDevice, type PortConfig } from "../model/host.js";
import { lastGood, type Answer, type Resources, type LeftOut } from "../model/resources.js";
import { covers, isEverywhere, parseIp } from "../model/values.js";
import { liveTag } from "../model/vif.js";
import { isOnBridge } from "../ports/port-table.js";
import type { PortState } from "../ports/state.js";
import type { Port } from "../model/objects.js";
import { remotesOf } from "../model/decision.js";

/** The state that the commands show for a port, and what the port is waiting for. */
export function shownStateOf(port: PortState): { name: PortStateName; waitingFor?: string } {
  const { stage, blocker, config, effective } = port;
  if (blocker) return { name: port.committed ? "wiring" : "unwired", waitingFor: blocker.reason };
  if (stage !== "effective" && stage !== "installed")
    return { name: "wiring", waitingFor: "waiting for the switch to confirm its flows" };
  if (config && !hasDevice(config)) return { name: "wiring", waitingFor: "waiting for the migrating guest's device" };
  if (stage === "effective") {
    const missing = effective?.reachable
      ? "holdfast-installed to be written to its interface"
      : "its network's flood list";
    return { name: "wired", waitingFor: `waiting for ${missing}` };
  }
  return port.report === "up" ? { name: "up" } : { name: "installed", waitingFor: "the server has not been told yet" };
}

/** If the whole agent is holding, that is a better answer than what the port is waiting for. */
export function reasonOf({ phase }: Snapshot, port: PortState): string | null {
  const { waitingFor } = shownStateOf(port);
  if (waitingFor === undefined) return null;
  const ownFault = port.blocker !== undefined && port.blocker.kind !== "unknown";
  return phase.name === "holding" && !ownFault ? `the agent is holding: ${phase.reason}` : waitingFor;
}

/** Of interfaces that claim one port, the one that the agent wires. */
function foremost(ports: readonly PortState[]): PortState | undefined {
  return ports.toSorted((a, b) => Number(!!b.config) - Number(!!a.config) || b.rank - a.rank)[0];
}

function namesOf({ vif, answer }: PortState): string[] {
  const port = lastGood(answer);
  return [vif.portId ?? vif.claim, vif.row.name, ...(port ? [port.mac, ...port.fixedIps.map(({ ip }) => ip)] : [])];
}

/** A tenant chooses these, so they count only if nothing else fits. */
function hasAlias({ answer }: PortState, name: string): boolean {
  const [port, address] = [lastGood(answer), parseIp(name)];
  if (!port) return false;
  const paired = port.addressPairs.some(
    ({ mac, cidr }) =>
      mac === name.toLowerCase() || cidr === name || (address && !isEverywhere(cidr) && covers(cidr, address)),
  );
  return paired || port.name === name || port.deviceId === name;
}

/** By id, interface, MAC or address, then by the start of an id, and then by instance, name or address pair. */
export function findPorts({ ports, settings, view }: Snapshot, name: string): PortState[] {
  const lower = name.toLowerCase();
  const exact = ports.filter((port) => namesOf(port).some((own) => own === name || own === lower));
  const known = exact.length > 0 ? exact : ports.filter(({ vif }) => name !== "" && vif.portId?.startsWith(lower));
  const found = known.length > 0 ? known : ports.filter((port) => hasAlias(port, name));
  if (found.length > 0) return found;
  const message = view
    ? `No Neutron port on ${settings.bridges.integration} has the id, interface, MAC, address, instance or name ${name}. Is it plugged on this host?`
    : "The agent has not been able to read the switch yet.";
  throw new Failure(Exit.no, message);
}

export function findPort(snapshot: Snapshot, name: string): PortState {
  const found = findPorts(snapshot, name);
  const ids = [...new Set(found.map(({ vif }) => vif.claim))];
  if (ids.length === 1) return foremost(found) as PortState;
  throw new Failure(Exit.mistake, `${name} fits ${ids.length} ports, such as ${ids.slice(0, 2).join(" and ")}.`);
}

function partsOf(whole: string, answer: Answer<unknown> | undefined): LeftOut[] {
  if (answer?.kind === "unreadable" && answer.last === undefined) return [{ what: whole, reason: answer.reason }];
  const parts = answer?.kind === "found" ? answer.leftOut : undefined;
  return (parts ?? []).map(({ what, reason }) => ({ what: `${whole}: ${what}`, reason }));
}

/** All that is left out of one port and of the objects that it depends on. */
export function leftOutOf(
  answer: Answer<Port> | undefined,
  config: PortConfig | undefined,
  resources: Resources,
): LeftOut[] {
  const own = (answer?.kind === "found" ? answer.leftOut : undefined) ?? [];
  if (config === undefined) return [...own];
  const { groupIds, networkId, leftOut = [] } = config;
  const groups = groupIds.flatMap((id) => lastGood(resources.groups.get(id)) ?? []);
  const remotes = new Set(groups.flatMap((group) => remotesOf(group)));
  const policyId = lastGood(answer)?.qosPolicyId ?? lastGood(resources.networks.get(networkId))?.qosPolicyId;
  return [
    ...own,
    ...leftOut,
    ...groupIds.flatMap((id) => partsOf(`security group ${id}`, resources.groups.get(id))),
    ...[...remotes].flatMap((id) => partsOf(`the members of ${id}`, resources.members.get(id))),
    ...partsOf(`network ${networkId}`, resources.networks.get(networkId)),
    ...(policyId ? partsOf(`QoS policy ${policyId}`, resources.qosPolicies.get(policyId)) : []),
  ];
}

export function portStatusOf(snapshot: Snapshot, state: PortState): PortStatus {
  const { vif, config, mapping } = state;
  const port = config ?? lastGood(state.answer);
  const segment = config?.segment;
  const status: PortStatus = {
    id: vif.portId ?? vif.claim,
    interface: vif.row.name,
    ofport: vif.interface.ofport ?? null,
    ifaceIdVer: vif.version ?? null,
    state: shownStateOf(state).name,
    reason: reasonOf(snapshot, state),
    networkId: port?.networkId ?? null,
    segment: segment
      ? {
          type: segment.type,
          physnet: "physnet" in segment ? segment.physnet : null,
          segmentationId: "segmentationId" in segment ? segment.segmentationId : null,
        }
      : null,
    localVlan: mapping?.localVlan ?? liveTag(vif.row) ?? null,
    name: lastGood(state.answer)?.name ?? null,
    deviceOwner: port?.deviceOwner ?? null,
    deviceId: lastGood(state.answer)?.deviceId ?? null,
    mac: port?.mac ?? null,
    addresses: port?.fixedIps.map(({ ip }) => ip) ?? [],
    addressPairs: port?.addressPairs.map(({ mac, cidr }) => ({ mac, cidr })) ?? [],
    protection: config?.protection ?? null,
    groups: port?.groupIds ?? [],
    linuxBridge: null,
    conntrackZone: null,
    leftOut: leftOutOf(state.answer, config, snapshot.resources),
  };
  const { tracers, view } = snapshot;
  return tracers.reduce((all, tracer) => ({ ...all, ...(view && tracer.describe?.(state, view)) }), status);
}

export function portWaitOf(snapshot: Snapshot, id: string, version: string | undefined): PortWait {
  const { integration } = snapshot.settings.bridges;
  const port = foremost(snapshot.ports.filter(({ vif }) => vif.portId === id));
  const state = port ? shownStateOf(port).name : null;
  const not = (reason: string | null): PortWait => ({ id, installed: false, state, reason });
  const quote = (text: string | undefined): string => (text === undefined ? "none" : JSON.stringify(text));

  if (!snapshot.ovsdb.connected) return not(`the agent is holding: ${snapshot.phase.reason ?? ""}`);
  if (!port) return not(`no interface on ${integration} has this iface-id`);
  if (!isOnBridge(port, snapshot.view?.bridges.get(integration))) return not("its interface has just changed");
  if (version !== undefined && port.vif.version !== version)
    return not(`its interface has iface-id-ver ${quote(port.vif.version)}, not ${quote(version)}`);
  if (state !== "installed" && state !== "up") return not(reasonOf(snapshot, port));
  if (version !== undefined && port.config?.version !== version)
    return not(`its binding has iface-id-ver ${quote(port.config?.version)}, not ${quote(version)}`);
  return { id, installed: true, state, reason: null };
}

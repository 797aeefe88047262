// Decides whether an interface may be wired, from the switch's half of the story and the server's.
import { lastGood, type Answer, type Resources } from "./resources.js";
import type { HostSettings, LocalSegment, Protection, Role, PortConfig } from "./host.js";
import { isNetworkOwned, isTunnel, NO_DEVICE } from "./host.js";
import type { Binding, Port, SecurityGroup, Segment } from "./objects.js";
import { remembered } from "./same.js";
import { demandOf, fillsShare, groupShare, pairShare, type Demand } from "./filter-limits.js";
import type { Uuid } from "./values.js";
import { recordedSegment, type Vif } from "./vif.js";

/** Why a port is not wired as the server has it. Unknown is not absent: only `refused` takes flows away. */
export interface Blocker {
  readonly kind: "refused" | "unknown" | "quarantined";
  readonly reason: string;
}

export type Decision = Blocker | { readonly kind: "wire"; readonly config: PortConfig };

const refused = (reason: string): Blocker => ({ kind: "refused", reason });
const quarantined = (reason: string): Blocker => ({ kind: "quarantined", reason });

export function lacking(what: string, answer: Answer<unknown> | undefined): Blocker | undefined {
  if (answer === undefined) return { kind: "unknown", reason: `waiting for the server to describe ${what}` };
  return answer.kind === "unreadable" ? quarantined(`cannot read ${what}: ${answer.reason}`) : undefined;
}

export function activeBinding(port: Port): Binding | undefined {
  return port.bindings.find((binding) => binding.active);
}

export function isDistributed(port: { readonly deviceOwner: string }): boolean {
  return port.deviceOwner === "network:router_interface_distributed";
}

/** The status that this host's reports decide, if they decide any. */
export function statusOn(host: string, port: Port): string | undefined {
  if (isDistributed(port)) return port.distributedBindings.find((binding) => binding.host === host)?.status;
  return activeBinding(port)?.host === host ? port.status : undefined;
}

export function isSwitched(binding: { readonly vifType: string }): boolean {
  return binding.vifType === "ovs" || binding.vifType === "vhostuser";
}

/** False while the port is being rebound, and on the source of a migration. */
export function isBoundToStay(host: string, port: Port): boolean {
  if (isDistributed(port)) return true;
  const binding = activeBinding(port);
  return binding?.host === host && isSwitched(binding) && (binding.migratingTo ?? host) === host;
}

function roleOf(port: Port, host: string): Role | Blocker {
  if (isDistributed(port)) return "bound";
  const binding = activeBinding(port);
  if (binding === undefined || binding.host === "") return refused("it is not bound to any host");
  if (binding.host === host) return "bound";
  if (binding.migratingTo === host) return "incoming";
  return port.deviceOwner.startsWith("compute:") ? refused(`it is bound to host ${binding.host}`) : "standby";
}

function segmentOf(port: Port, vif: Vif, role: Role, host: string): Segment | undefined {
  const elsewhere = role === "bound" ? undefined : port.segments.get(activeBinding(port)?.host ?? "");
  // Each write to binding:profile unbinds the port for a moment, which must not cost it its flows.
  return port.segments.get(host) ?? recordedSegment(vif.row, port.networkId) ?? elsewhere;
}

function reachable(segment: Segment, settings: HostSettings): LocalSegment | Blocker {
  if (segment.type === "other") return quarantined(`its network type ${segment.name} is not supported`);
  if ("physnet" in segment && !settings.bridges.mappings.has(segment.physnet)) {
    return quarantined(`its physical network ${segment.physnet} is not in bridge_mappings`);
  }
  if (isTunnel(segment) && !settings.tunnels?.types.includes(segment.type)) {
    return quarantined(`its network type ${segment.type} is not in tunnel_types`);
  }
  return segment;
}

/** The remote groups and address groups that its rules name. */
export const remotesOf = remembered((group: SecurityGroup): readonly Uuid[] => [
  ...new Set(group.rules.flatMap(({ remote }) => ("id" in remote ? remote.id : []))),
]);

interface Standing {
  readonly stateful: boolean;
  readonly demand?: Demand;
  /** An address group that is yet to be described. */
  readonly awaited?: Blocker;
}

/** All that a group means to the decision on its ports. */
export function standingOf(id: Uuid, resources: Resources): Standing | Blocker {
  const answer = resources.groups.get(id);
  const group = lastGood(answer);
  if (group === undefined) return lacking(`security group ${id}`, answer) ?? { stateful: true };
  const demand = demandOf(group, resources);
  let awaited: Blocker | undefined;
  for (const remote of remotesOf(group)) {
    const members = resources.members.get(remote);
    const gap = lastGood(members) ? undefined : lacking(`the members of group ${remote}`, members);
    if (gap && !demand.addresses.has(remote)) return gap;
    // A tenant can fill an address group until the server fails on it. Such a group stands for no address.
    if (gap?.kind === "unknown") awaited ??= gap;
  }
  return { stateful: group.stateful, demand, awaited };
}

/** A subport has no tap, and neither has a vhost-user guest. So the hybrid driver's chains never see their packets. */
function escapesIptables(port: Port, { row, interface: { type } }: Vif): boolean {
  const isVhostUser = type.startsWith("dpdkvhostuser") || activeBinding(port)?.vifType === "vhostuser";
  return isVhostUser || row.name.startsWith("spi-");
}

function protectionOf(port: Port, vif: Vif, resources: Resources, { firewall }: HostSettings): Protection | Blocker {
  if (!port.portSecurity || isNetworkOwned(port)) return "none";
  if (firewall.driver === "noop") return "anti-spoofing";
  if (firewall.driver === "iptables_hybrid" && (!firewall.enabled || escapesIptables(port, vif)))
    return "anti-spoofing";
  if (!firewall.enabled) return "none";
  const standings: Standing[] = [];
  for (const id of port.groupIds) {
    const standing = standingOf(id, resources);
    if ("reason" in standing) return standing;
    standings.push(standing);
  }
  const awaited = standings.find((standing) => standing.awaited)?.awaited;
  // There is no end to the address groups that a port can name, so the wait for them ends with its share.
  if (awaited && !fillsShare(standings.flatMap(({ demand }) => demand ?? []))) return awaited;
  return standings.length > 0 && !standings.some(({ stateful }) => stateful) ? "stateless" : "stateful";
}

type Place = Pick<PortConfig, "ofport" | "version" | "role" | "segment" | "protection">;

function configOf(port: Port, { ofport, version, role, segment, protection }: Place, resources: Resources): PortConfig {
  const { id: portId, networkId, deviceOwner, mac, fixedIps } = port;
  const groups = groupShare(protection === "stateful" || protection === "stateless" ? port.groupIds : [], resources);
  const pairs = protection === "anti-spoofing" ? pairShare(port) : undefined;
  const { leftOut } = pairs ?? groups;
  // Spelled out: V8 gives each object that is made by a spread a shape of its own, and every pass reads all of these.
  return {
    portId,
    ofport,
    version,
    role,
    networkId,
    segment,
    deviceOwner,
    mac,
    fixedIps,
    addressPairs: (pairs ?? port).addressPairs,
    protection,
    groupIds: groups.groupIds,
    curtailed: groups.curtailed,
    leftOut: leftOut.length > 0 ? leftOut : undefined,
  };
}

/**
 * What a wired port has while it is blocked: the server's addresses, and those of its last groups that it still
 * has. A port that is `changing` groups keeps them all, or it would lose packets until the new ones are known.
 */
export function interimConfig(last: PortConfig, port: Port, changing: boolean, resources: Resources): PortConfig {
  const current = new Set(port.groupIds);
  const groupIds = changing ? last.groupIds : last.groupIds.filter((id) => current.has(id));
  return configOf({ ...port, groupIds }, last, resources);
}

function versionOf(port: Port, host: string): string | undefined {
  return (port.bindings.find((binding) => binding.host === host) ?? activeBinding(port))?.version;
}

/**
 * On the target of a migration, Nova waits for the port's up report before it starts the guest, which makes the tap.
 * An interface without an error may have its tap already, and is about to get an ofport.
 */
export function awaitsGuest(vif: Vif, answer: Answer<Port> | undefined, host: string): boolean {
  const port = lastGood(answer);
  return vif.interface.error !== undefined && port !== undefined && roleOf(port, host) === "incoming";
}

export function decide(vif: Vif, resources: Resources, settings: HostSettings): Decision {
  const { ofport = NO_DEVICE, error } = vif.interface;
  if (vif.portId === undefined) return refused("its iface-id is not the id of a port");
  const answer = resources.ports.get(vif.portId);
  if (ofport === NO_DEVICE && !awaitsGuest(vif, answer, settings.host))
    return refused(error ?? "the switch has not opened its device");
  if (lastGood(answer)?.adminUp === false) return refused("it is administratively down");
  if (answer?.kind !== "found") return lacking("the port", answer) ?? refused("the server knows no such port");
  const port = answer.value;

  const role = roleOf(port, settings.host);
  if (typeof role !== "string") return role;
  const version = versionOf(port, settings.host);
  if (version !== undefined && version !== vif.version) {
    const ours = vif.version === undefined ? "none" : JSON.stringify(vif.version);
    return refused(`its binding has iface-id-ver ${JSON.stringify(version)}, and the interface has ${ours}`);
  }
  const bound = segmentOf(port, vif, role, settings.host);
  if (bound === undefined) return refused(`the server has not bound it (${activeBinding(port)?.vifType ?? "unbound"})`);
  const segment = reachable(bound, settings);
  if ("reason" in segment) return segment;
  const protection = protectionOf(port, vif, resources, settings);
  if (typeof protection !== "string") return protection;
  return { kind: "wire", config: configOf(port, { ofport, version, role, segment, protection }, resources) };
}

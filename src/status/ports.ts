// The agent's ports, as operators and pluggers ask about them.
import type { Agent, Phase } from "../agent/agent.js";
import { stateOf, type Plug } from "../agent/readiness.js";
import { lastGood, type Cloud } from "../model/cloud.js";
import { leftOutOf } from "../model/left-out.js";
import { liveTag } from "../model/vif.js";
import { Exit, Failure } from "./protocol.js";
import type { PortStatus, PortWait } from "./shapes.js";

function isInstalled(plug: Plug): boolean {
  const { name } = stateOf(plug);
  return name === "installed" || name === "up";
}

/** What a port is waiting for. If the whole agent is held up, that is the better answer. */
export function reasonOf(plug: Plug, phase: Phase): string | null {
  const { waitingFor } = stateOf(plug);
  if (waitingFor === undefined) return null;
  const ownFault = plug.obstacle !== undefined && plug.obstacle.kind !== "unknown";
  return phase.name === "holding" && !ownFault ? `the agent is holding: ${phase.reason}` : waitingFor;
}

/** Of interfaces that claim one port, the one that the agent wires. */
function foremost(plugs: readonly Plug[]): Plug | undefined {
  return plugs.toSorted((a, b) => Number(!!b.wiring) - Number(!!a.wiring) || b.rank - a.rank)[0];
}

function namesOf({ vif, answer }: Plug): string[] {
  const port = lastGood(answer);
  return [vif.portId ?? vif.claim, vif.row.name, ...(port ? [port.mac, ...port.fixedIps.map(({ ip }) => ip)] : [])];
}

/** By id, the start of an id, interface, MAC or address. */
export function plugsNamed(plugs: readonly Plug[], name: string): Plug[] {
  const lower = name.toLowerCase();
  const exact = plugs.filter((plug) => namesOf(plug).some((own) => own === name || own === lower));
  return exact.length > 0 ? exact : plugs.filter(({ vif }) => name !== "" && vif.portId?.startsWith(lower));
}

export function findPlugs({ planner, world }: Agent, name: string): Plug[] {
  const found = plugsNamed(planner.plugs, name);
  if (found.length > 0) return found;
  const bridge = world.settings.bridges.integration;
  const message = world.ovsdb.view
    ? `No Neutron port on ${bridge} has the id, interface, MAC or address ${name}. Is it plugged on this host?`
    : "The agent has not been able to read the switch yet.";
  throw new Failure(Exit.no, message);
}

export function findPlug(agent: Agent, name: string): Plug {
  const found = findPlugs(agent, name);
  const ids = [...new Set(found.map(({ vif }) => vif.claim))];
  if (ids.length === 1) return foremost(found) as Plug;
  throw new Failure(Exit.mistake, `${name} fits ${ids.length} ports, such as ${ids.slice(0, 2).join(" and ")}.`);
}

export function portStatusOf(plug: Plug, phase: Phase, cloud: Cloud): PortStatus {
  const { vif, wiring, network } = plug;
  const port = wiring ?? lastGood(plug.answer);
  const segment = wiring?.segment;
  return {
    id: vif.portId ?? vif.claim,
    interface: vif.row.name,
    ofport: vif.interface.ofport ?? null,
    ifaceIdVer: vif.version ?? null,
    state: stateOf(plug).name,
    reason: reasonOf(plug, phase),
    networkId: port?.networkId ?? null,
    segment: segment
      ? {
          type: segment.type,
          physnet: "physnet" in segment ? segment.physnet : null,
          segmentationId: "segmentationId" in segment ? segment.segmentationId : null,
        }
      : null,
    localVlan: network?.localVlan ?? liveTag(vif.row) ?? null,
    deviceOwner: port?.deviceOwner ?? null,
    mac: port?.mac ?? null,
    addresses: port?.fixedIps.map(({ ip }) => ip) ?? [],
    addressPairs: port?.addressPairs.map(({ mac, cidr }) => ({ mac, cidr })) ?? [],
    protection: wiring?.protection ?? null,
    groups: port?.groupIds ?? [],
    leftOut: leftOutOf(plug.answer, wiring, cloud),
  };
}

export function portWaitOf(agent: Agent, id: string, version: string | undefined): PortWait {
  const { planner, world } = agent;
  const plug = foremost(planner.plugs.filter(({ vif }) => vif.portId === id));
  const state = plug ? stateOf(plug).name : null;
  const not = (reason: string | null): PortWait => ({ id, installed: false, state, reason });
  const quote = (text: string | undefined): string => (text === undefined ? "none" : JSON.stringify(text));

  if (!world.ovsdb.state.connected) return not(`the agent is holding: ${agent.phase.reason ?? ""}`);
  if (!plug) return not(`no interface on ${world.settings.bridges.integration} has this iface-id`);
  if (!planner.isCurrent(plug, world.ovsdb.view)) return not("its interface has just changed");
  if (version !== undefined && plug.vif.version !== version)
    return not(`its interface has iface-id-ver ${quote(plug.vif.version)}, not ${quote(version)}`);
  if (!isInstalled(plug)) return not(reasonOf(plug, agent.phase));
  if (version !== undefined && plug.wiring?.version !== version)
    return not(`its binding has iface-id-ver ${quote(plug.wiring?.version)}, not ${quote(version)}`);
  return { id, installed: true, state, reason: null };
}

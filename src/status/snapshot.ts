// The agent's state at one instant. It is worked out only when somebody asks.
import type { Agent } from "../agent/agent.js";
import { PORT_STATES, stateOf, type Plug } from "../agent/readiness.js";
import { cookieText } from "../openflow/flow.js";
import { VERSION } from "../util/version.js";
import { reasonOf } from "./ports.js";
import type { BridgeStatus, Connection, PortStateName, Status } from "./shapes.js";

/** Each step of a pass has a time-out of 30 s at most, and the first that runs out ends the pass. */
const STUCK_MS = 120_000;
const MOST_WAITING = 5;

export function isLive({ busySince }: Pick<Agent, "busySince">): boolean {
  return busySince === undefined || performance.now() - busySince < STUCK_MS;
}

function connection(connected: boolean, reason: string): Connection {
  return { connected, reason: connected ? null : reason };
}

function switchOf({ world: { ovsdb }, reconciler }: Agent): Status["switch"] {
  const { name, watch } = reconciler.flows.integration;
  const silence = ovsdb.view?.bridges.has(name) ? "ovs-vswitchd does not answer" : `${name} does not exist yet`;
  const state = ovsdb.state.connected
    ? connection(watch.connected, silence)
    : connection(false, `no connection to ovsdb-server: ${ovsdb.state.reason ?? "connecting"}`);
  return { ...state, version: ovsdb.view?.version ?? null };
}

function bridgesOf({ reconciler }: Agent): BridgeStatus[] {
  return [...reconciler.flows.bridges.values()].reverse().map((bridge) => ({
    name: bridge.name,
    connected: bridge.watch.connected,
    cookie: bridge.swapped ? cookieText(bridge.cookie) : null,
    flows: bridge.swapped ? bridge.desired.size : 0,
    staleFlows: bridge.staleFlows,
    foreignFlows: bridge.foreignFlows,
  }));
}

export function statusOf(agent: Agent): Status {
  const { phase, lastSync, planner, reconciler, world } = agent;
  const link = world.link.state;
  const byState: Record<PortStateName, Plug[]> = { unwired: [], wiring: [], wired: [], installed: [], up: [] };
  for (const plug of planner.plugs) byState[stateOf(plug).name].push(plug);
  const counts = Object.fromEntries(PORT_STATES.map((state) => [state, byState[state].length]));
  const waiting = PORT_STATES.flatMap((state) =>
    state === "up" ? [] : byState[state].slice(0, MOST_WAITING).map((plug) => ({ plug, state })),
  );
  return {
    version: VERSION,
    host: world.settings.host,
    pid: process.pid,
    startedAt: new Date(performance.timeOrigin).toISOString(),
    live: isLive(agent),
    phase: phase.name,
    reason: phase.reason ?? null,
    lastSync: lastSync === undefined ? null : new Date(lastSync).toISOString(),
    broker: {
      ...connection(link.kind !== "connecting", link.reason ?? "not connected yet"),
      address: link.broker ?? null,
    },
    server: connection(
      link.kind === "ready",
      link.kind === "connecting" ? "there is no broker to ask it through" : (link.reason ?? "no answer yet"),
    ),
    switch: switchOf(agent),
    bridges: bridgesOf(agent),
    ports: { total: planner.plugs.length, ...(counts as Record<PortStateName, number>) },
    waiting: waiting.slice(0, MOST_WAITING).map(({ plug, state }) => ({
      id: plug.vif.portId ?? plug.vif.claim,
      interface: plug.vif.row.name,
      state,
      reason: reasonOf(plug, phase),
    })),
    setAside: [...reconciler.setAside].map(([owner, reason]) => ({ owner, reason })),
    problems: agent.problems,
    repairs: agent.repairs,
  };
}

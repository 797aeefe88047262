// What `holdfast status` and the metrics show.
import type { Snapshot } from "../agent/snapshot.js";
import { PORT_STATES, type Connection, type PortStateName, type Status } from "../control/shapes.js";
import { cookieText } from "../ovs/openflow/flow.js";
import type { PortState } from "../ports/state.js";
import { VERSION } from "../util/version.js";
import { reasonOf, shownStateOf } from "./ports.js";

const MOST_WAITING = 5;

function connection(connected: boolean, reason: string): Connection {
  return { connected, reason: connected ? null : reason };
}

function switchOf({ ovsdb, view, bridges: [{ name, connected }] }: Snapshot): Status["switch"] {
  const state = ovsdb.connected
    ? connection(connected, view?.bridges.has(name) ? "ovs-vswitchd does not answer" : `${name} does not exist yet`)
    : connection(false, `no connection to ovsdb-server: ${ovsdb.reason ?? "connecting"}`);
  return { ...state, version: view?.version ?? null };
}

export function statusOf(snapshot: Snapshot, troubles: Status["troubles"], changedFiles: readonly string[]): Status {
  const { phase, lastSync, link, ports, restored } = snapshot;
  const byState: Record<PortStateName, PortState[]> = { unwired: [], wiring: [], wired: [], installed: [], up: [] };
  for (const port of ports) byState[shownStateOf(port).name].push(port);
  const counts = Object.fromEntries(PORT_STATES.map((state) => [state, byState[state].length]));
  const waiting = PORT_STATES.flatMap((state) =>
    state === "up" ? [] : byState[state].slice(0, MOST_WAITING).map((port) => ({ port, state })),
  );
  return {
    version: VERSION,
    host: snapshot.settings.host,
    pid: process.pid,
    startedAt: new Date(performance.timeOrigin).toISOString(),
    live: snapshot.live,
    phase: phase.name,
    reason: phase.reason ?? null,
    lastSync: lastSync === undefined ? null : new Date(lastSync).toISOString(),
    savedState: restored
      ? { since: new Date(restored.since).toISOString(), from: new Date(restored.heardAt).toISOString() }
      : null,
    broker: {
      ...connection(link.kind !== "connecting", link.reason ?? "not connected yet"),
      address: link.broker ?? null,
    },
    server: connection(
      link.kind === "ready",
      link.kind === "connecting" ? "there is no broker to ask it through" : (link.reason ?? "no answer yet"),
    ),
    switch: switchOf(snapshot),
    bridges: snapshot.bridges.map(({ name, connected, cookie, swapped, flows, staleFlows, foreignFlows }) => {
      return { name, connected, cookie: swapped ? cookieText(cookie) : null, flows, staleFlows, foreignFlows };
    }),
    ports: { total: ports.length, ...(counts as Record<PortStateName, number>) },
    waiting: waiting.slice(0, MOST_WAITING).map(({ port, state }) => ({
      id: port.vif.portId ?? port.vif.claim,
      interface: port.vif.row.name,
      state,
      reason: reasonOf(snapshot, port),
    })),
    setAside: [...snapshot.quarantined].map(([owner, reason]) => ({ owner, reason })),
    problems: snapshot.problems,
    repairs: snapshot.repairs,
    troubles,
    changedFiles,
  };
}

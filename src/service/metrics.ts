// Prometheus metrics. No label holds text from the server: the names of bridges come from the configuration,
// and the addresses of tunnel peers have been checked. None names a port, since anybody may ask.
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from "prom-client";
import { PORT_STATES, PROBLEM_KINDS, TROUBLE_KINDS, type DropTotals, type Status } from "../control/shapes.js";
import { onTiming } from "../util/timings.js";

const PHASES = ["holding", "syncing", "out-of-sync", "in-sync"];
const PEERS = ["broker", "server", "switch"] as const;
/** A dead underlay takes the route to every peer at once. */
const MOST_TROUBLES = 20;
const SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];

function registerTimings(registers: Registry[]): void {
  const histogram = (name: string, help: string, ...labelNames: string[]): Histogram =>
    new Histogram({ name: `holdfast_${name}_seconds`, help, labelNames, buckets: SECONDS, registers });
  const histograms = {
    plug: histogram("plug_to_ready", "From a new interface on the switch to its holdfast-installed mark."),
    change: histogram(
      "change_to_installed",
      "From a change of the server's to the switch's confirmation of the flows.",
    ),
    call: histogram("server_call", "Calls to neutron-server.", "method", "outcome"),
  };
  onTiming(({ of, seconds, ...labels }) => histograms[of].observe(labels, seconds));
}

export function createMetrics(): {
  readonly contentType: string;
  render(status: Status, drops?: DropTotals): Promise<string>;
} {
  const registry = new Registry();
  const registers = [registry];
  // The metrics of Node.js itself would sample the event loop 100 times a second, and some break Prometheus's rules.
  const all = new Registry();
  collectDefaultMetrics({ register: all, eventLoopMonitoringPrecision: 60_000 });
  for (const { name } of all.getMetricsAsArray()) {
    const metric = all.getSingleMetric(name);
    if (metric && name.startsWith("process_")) registry.registerMetric(metric);
  }
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name: `holdfast_${name}`, help, labelNames, registers });
  const gauges = {
    info: gauge("info", "The running version, and the host's name in Neutron.", "version", "host"),
    live: gauge("live", "0 while the agent's loop is stuck."),
    phase: gauge("phase", "1 for the phase that the agent is in.", "phase"),
    problem: gauge("problem", "1 for each kind of problem that keeps the host out of sync.", "kind"),
    connected: gauge("connected", "1 for each peer that answers.", "peer"),
    ports: gauge("ports", "Neutron ports on the integration bridge.", "state"),
    flows: gauge("flows", "Flows, apart from learned ones.", "bridge", "kind"),
    quarantined: gauge(
      "set_aside_owners",
      "Ports, groups, networks and interfaces whose flows or rows the switch does not take.",
    ),
    troubles: gauge("troubles", "Uplinks, tunnel endpoints and routes to tunnel peers that lose packets.", "kind"),
    trouble: gauge("trouble_info", "Names the bridge, endpoint or peer of the first 20 troubles.", "kind", "subject"),
    lastSync: gauge("last_sync_timestamp_seconds", "When the last full sync ended. 0 before the first."),
    savedState: gauge("saved_state", "1 while the host runs on saved state."),
  };
  const help = "How often the agent has put right what somebody else had changed.";
  const repairs = new Counter({ name: "holdfast_repairs_total", help, registers });
  const dropped = new Counter({
    name: "holdfast_dropped_packets_total",
    help: "Packets from or to Neutron ports that were dropped.",
    labelNames: ["reason"],
    registers,
  });
  registerTimings(registers);
  return {
    contentType: registry.contentType,
    render(status, drops) {
      const { version, host, problems, troubles, lastSync } = status;
      gauges.info.set({ version, host }, 1);
      gauges.live.set(Number(status.live));
      for (const phase of PHASES) gauges.phase.set({ phase }, Number(status.phase === phase));
      for (const kind of PROBLEM_KINDS) gauges.problem.set({ kind }, Number(problems.some((it) => it.kind === kind)));
      for (const peer of PEERS) gauges.connected.set({ peer }, Number(status[peer].connected));
      for (const state of PORT_STATES) gauges.ports.set({ state }, status.ports[state]);
      for (const { name: bridge, flows: own, staleFlows: stale, foreignFlows: foreign } of status.bridges)
        for (const [kind, count] of Object.entries({ own, stale, foreign })) gauges.flows.set({ bridge, kind }, count);
      gauges.savedState.set(Number(status.savedState !== null));
      gauges.quarantined.set(status.setAside.length);
      gauges.lastSync.set(lastSync === null ? 0 : Date.parse(lastSync) / 1000);
      for (const kind of TROUBLE_KINDS) gauges.troubles.set({ kind }, troubles.filter((it) => it.kind === kind).length);
      for (const metric of [repairs, dropped, gauges.trouble]) metric.reset();
      for (const { kind, subject } of troubles.slice(0, MOST_TROUBLES)) gauges.trouble.set({ kind, subject }, 1);
      for (const [reason, packets] of drops ?? []) dropped.inc({ reason }, packets);
      repairs.inc(status.repairs);
      return registry.metrics();
    },
  };
}

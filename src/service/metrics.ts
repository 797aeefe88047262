// Prometheus metrics. No label holds text from the server: the names of bridges come from the configuration.
import { collectDefaultMetrics, Counter, Gauge, Registry } from "prom-client";
import { PORT_STATES, PROBLEM_KINDS, type BridgeStatus, type Status } from "../control/shapes.js";

type Sample = readonly [labels: Record<string, string>, value: number | boolean];

interface Metric {
  readonly name: string;
  readonly help: string;
  readonly labelNames?: readonly string[];
  readonly samples: (status: Status) => readonly Sample[];
}

function plain(name: string, help: string, value: (status: Status) => number | boolean): Metric {
  return { name, help, samples: (status) => [[{}, value(status)]] };
}

function by<const Key extends string>(
  name: string,
  help: string,
  [label, keys]: readonly [string, readonly Key[]],
  value: (status: Status, key: Key) => number | boolean,
): Metric {
  const samples = (status: Status): Sample[] => keys.map((key) => [{ [label]: key }, value(status, key)]);
  return { name, help, labelNames: [label], samples };
}

function flowSamples({ name: bridge, flows, staleFlows, foreignFlows }: BridgeStatus): Sample[] {
  const kinds = { own: flows, stale: staleFlows, foreign: foreignFlows };
  return Object.entries(kinds).map(([kind, count]) => [{ bridge, kind }, count]);
}

const GAUGES: readonly Metric[] = [
  {
    name: "info",
    help: "The running version, and the host's name in Neutron.",
    labelNames: ["version", "host"],
    samples: ({ version, host }) => [[{ version, host }, 1]],
  },
  plain("live", "0 while the agent's loop is stuck.", ({ live }) => live),
  by(
    "phase",
    "1 for the phase that the agent is in.",
    ["phase", ["holding", "syncing", "out-of-sync", "in-sync"]],
    (status, phase) => status.phase === phase,
  ),
  by(
    "problem",
    "1 for each kind of problem that keeps the host out of sync.",
    ["kind", PROBLEM_KINDS],
    ({ problems }, kind) => problems.some((problem) => problem.kind === kind),
  ),
  by(
    "connected",
    "1 for each peer that answers.",
    ["peer", ["broker", "server", "switch"]],
    (status, peer) => status[peer].connected,
  ),
  by("ports", "Neutron ports on the integration bridge.", ["state", PORT_STATES], ({ ports }, state) => ports[state]),
  {
    name: "flows",
    help: "Flows, apart from learned ones.",
    labelNames: ["bridge", "kind"],
    samples: ({ bridges }) => bridges.flatMap(flowSamples),
  },
  plain(
    "set_aside_owners",
    "Ports, groups, networks and interfaces whose flows or rows the switch does not take.",
    ({ setAside }) => setAside.length,
  ),
  plain("last_sync_timestamp_seconds", "When the last full sync ended. 0 before the first.", ({ lastSync }) =>
    lastSync === null ? 0 : Date.parse(lastSync) / 1000,
  ),
];

export interface Metrics {
  readonly contentType: string;
  render(status: Status): Promise<string>;
}

export function createMetrics(): Metrics {
  const registry = new Registry();
  const registers = [registry];
  // The metrics of Node.js itself would sample the event loop 100 times a second, and some break Prometheus's rules.
  const all = new Registry();
  collectDefaultMetrics({ register: all, eventLoopMonitoringPrecision: 60_000 });
  for (const { name } of all.getMetricsAsArray()) {
    const metric = all.getSingleMetric(name);
    if (metric && name.startsWith("process_")) registry.registerMetric(metric);
  }
  const gauges = GAUGES.map(({ name, help, labelNames = [], samples }) => ({
    gauge: new Gauge({ name: `holdfast_${name}`, help, labelNames, registers }),
    samples,
  }));
  const help = "How often the agent has put right what somebody else had changed.";
  const repairs = new Counter({ name: "holdfast_repairs_total", help, registers });
  return {
    contentType: registry.contentType,
    render(status) {
      for (const { gauge, samples } of gauges)
        for (const [labels, value] of samples(status)) gauge.set(labels, Number(value));
      repairs.reset();
      repairs.inc(status.repairs);
      return registry.metrics();
    },
  };
}

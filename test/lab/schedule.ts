/** Shares the scenario files out between two labs. Names are paths under test/scenarios, without ".test.ts". */
import type { Release } from "./place.js";

/** Roughly how long each file takes. A wrong figure costs only balance. */
const SECONDS: Record<string, number> = {
  lab: 35,
  packages: 55,
  service: 90,
  containers: 60,
  "oslo-config": 8,
  connect: 125,
  restart: 70,
  outage: 85,
  "saved-state": 40,
  "operations/commands": 45,
  "operations/process": 15,
  "operations/runbooks": 155,
  "operations/python-unit": 125,
  "operations/edits": 60,
  "operations/tickets": 90,
  "faults/overrides": 35,
  "faults/chaos": 120,
  "faults/machine": 45,
  "faults/slow-server": 20,
  failover: 70,
  "filter/moves": 15,
  "port-hints": 10,
  learning: 25,
  "tenant-input": 25,
  "faults/server": 20,
  "faults/switch": 45,
  "os-vif": 15,
  inheritance: 50,
  "take-over": 110,
  "tunnel-peers": 70,
  neutron: 20,
  host: 160,
  hybrid: 175,
  "hybrid-differential": 95,
  "metadata/metadata": 35,
  "faults/restart-switch": 25,
  "filter/offload": 12,
  qos: 100,
  "extensions/extensions": 235,
  trunks: 90,
  differential: 150,
  "filter/agent": 70,
  "filter/conversations": 12,
  "filter/switching": 10,
  "messaging/cluster": 40,
  "messaging/session": 60,
  "readiness/first-packet": 90,
  "readiness/migration": 150,
  "readiness/plugging": 95,
  "switch/ofctl": 8,
  "switch/ovsdb": 8,
  "switch/packets": 4,
  "switch/vswitchd": 8,
  "switch/watch": 8,
};
const UNKNOWN_SECONDS = 45;
const START_SECONDS = 30;
const UNIT_SECONDS = 200;

/** These run on Neutron 26 as well. */
const CORE = [
  "restart",
  "neutron",
  "switch/ofctl",
  "switch/ovsdb",
  "switch/packets",
  "switch/vswitchd",
  "switch/watch",
];

/** These need its oslo.messaging, its API or its agent. */
const EPOXY_ONLY = ["messaging/cluster", "port-hints", "hybrid-differential", "metadata/metadata"];

export interface Batch {
  release: Release;
  files: string[];
}

const nameOf = (file: string): string => file.replace(/^test\/scenarios\/|\.test\.ts$/g, "");
const secondsOf = (file: string): number => SECONDS[nameOf(file)] ?? UNKNOWN_SECONDS;

/** Two lanes of about equal length, if the first also runs the unit tests. Each batch in a lane is one lab. With `only`, every file runs on that release. */
export function schedule(files: readonly string[], only?: Release): Batch[][] {
  const core = only ? [] : files.filter((file) => [...CORE, ...EPOXY_ONLY].includes(nameOf(file)));
  const shared = files.filter((file) => only ?? !EPOXY_ONLY.includes(nameOf(file)));
  const lanes = [[], core].map((again) => ({
    again,
    files: [] as string[],
    seconds: again.reduce((sum, file) => sum + secondsOf(file), again.length > 0 ? START_SECONDS : UNIT_SECONDS),
  }));
  for (const file of shared.toSorted((a, b) => secondsOf(b) - secondsOf(a))) {
    const shortest = lanes.reduce((best, lane) => (lane.seconds < best.seconds ? lane : best));
    shortest.files.push(file);
    shortest.seconds += secondsOf(file);
  }
  return lanes.map(({ files, again }) => {
    const batches: Batch[] = [
      { release: only ?? "zed", files: files.sort() },
      { release: "epoxy", files: again },
    ];
    return batches.filter((batch) => batch.files.length > 0);
  });
}

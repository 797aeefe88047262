/** Shares the scenario files out between two labs. Names are paths under test/scenarios, without ".test.ts". */
import type { Release } from "./place.js";

/** Roughly how long each file takes. A wrong figure costs only balance. */
const SECONDS: Record<string, number> = {
  lab: 30,
  packages: 110,
  service: 120,
  containers: 45,
  "oslo-config": 8,
  connect: 110,
  restart: 65,
  outage: 80,
  "saved-state": 45,
  "operations/commands": 65,
  "operations/process": 15,
  "operations/runbooks": 200,
  "operations/python-unit": 110,
  "operations/edits": 70,
  "operations/tickets": 110,
  "faults/overrides": 35,
  "faults/chaos": 130,
  "faults/machine": 45,
  "faults/slow-server": 25,
  failover: 70,
  "filter/moves": 15,
  "port-hints": 35,
  learning: 25,
  "tenant-input": 70,
  "faults/server": 20,
  "faults/switch": 50,
  "os-vif": 20,
  inheritance: 70,
  "take-over": 110,
  "tunnel-peers": 80,
  neutron: 20,
  host: 110,
  hybrid: 170,
  "hybrid-differential": 90,
  "metadata/metadata": 60,
  "faults/restart-switch": 35,
  "filter/offload": 12,
  qos: 90,
  "extensions/extensions": 190,
  trunks: 85,
  differential: 120,
  "filter/agent": 90,
  "filter/conversations": 12,
  "filter/switching": 10,
  "messaging/cluster": 80,
  "messaging/session": 70,
  "readiness/first-packet": 100,
  "readiness/migration": 170,
  "readiness/plugging": 110,
  "switch/ofctl": 8,
  "switch/ovsdb": 8,
  "switch/packets": 4,
  "switch/vswitchd": 8,
  "switch/watch": 8,
};
const UNKNOWN_SECONDS = 45;
const START_SECONDS = 15;
const UNIT_SECONDS = 80;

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

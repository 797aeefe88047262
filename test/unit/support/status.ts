import type { Status } from "../../../src/control/shapes.js";

export const IN_SYNC: Status = {
  version: "1.2.3",
  host: "compute1",
  pid: 42,
  startedAt: "2030-01-01T00:00:00.000Z",
  live: true,
  phase: "in-sync",
  reason: null,
  lastSync: "2030-01-01T02:55:00.000Z",
  savedState: null,
  broker: { connected: true, reason: null, address: "192.0.2.1:5672" },
  server: { connected: true, reason: null },
  switch: { connected: true, reason: null, version: "3.1.0" },
  bridges: [{ name: "br-int", connected: true, cookie: "0xabc", flows: 90, staleFlows: 0, foreignFlows: 2 }],
  ports: { total: 3, unwired: 0, wiring: 0, wired: 0, installed: 0, up: 3 },
  waiting: [],
  setAside: [],
  problems: [],
  repairs: 0,
  troubles: [],
  changedFiles: [],
};

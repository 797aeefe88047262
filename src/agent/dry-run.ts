// Runs the real agent on a copy of the switch in memory, with a server that it can only read from.
import { EventEmitter } from "node:events";
import { MemorySwitch } from "../dataplane/memory/switch.js";
import type { MeterChange } from "../model/meter.js";
import type { RowChange, SwitchView } from "../model/switch.js";
import type { NeutronReader } from "../neutron/api.js";
import type { LinkEvents, LinkState, Server } from "../neutron/link.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { pause } from "../util/backoff.js";
import { Retryable } from "../util/errors.js";
import { Agent } from "./agent.js";
import { meterScopeOf } from "./feature.js";
import type { ThisHost } from "./reconciler.js";
import type { Snapshot } from "./snapshot.js";

const TIMEOUT_MS = 120_000;
const LOOK_EVERY_MS = 5;

export interface DryRun extends Omit<NonNullable<Agent["outcome"]>, "failure"> {
  /** The switch as the agent has left it. */
  readonly memory: MemorySwitch;
  readonly snapshot: Snapshot;
  /** In the order of the writes. `before` is the view that a row change refers to. */
  readonly changes: readonly ({ row: RowChange; before: SwitchView } | { meter: MeterChange })[];
}

const nothing = (): Promise<void> => Promise.resolve();

/** It has no `api`, sends no `report_state` and hears no push. */
function readOnlyServer(reader: NeutronReader): Server {
  const start = (): void => void Object.assign(server, { state: { kind: "ready" } }).emit("ready");
  const ignored = {
    connect: nothing,
    subscribe: nothing,
    subscribeToObjects: nothing,
    synced: nothing,
    flush: nothing,
    stop: nothing,
  };
  const state: LinkState = { kind: "connecting" };
  const server: Server = Object.assign(new EventEmitter<LinkEvents>(), { state, reader, start }, ignored);
  return server;
}

async function copyOf({ settings, sw, features }: ThisHost, view: SwitchView): Promise<MemorySwitch> {
  const hasMeters = meterScopeOf(features, settings) !== "none" && view.bridges.has(settings.bridges.integration);
  const memory = new MemorySwitch(view, hasMeters ? await sw.meters.dump() : undefined);
  for (const name of bridgeNames(settings).filter((bridge) => view.bridges.has(bridge)))
    for (const flow of await sw.ofctl.dump(name)) memory.tablesOf(name).add(flow);
  return memory;
}

/** `real.sw` is only read. This rejects as `Agent.run` does, or with a `Retryable` error. */
export async function dryRun(real: ThisHost, view: SwitchView, reader: NeutronReader): Promise<DryRun> {
  const memory = await copyOf(real, view);
  const changes: DryRun["changes"][number][] = [];
  memory.on("rows", (rows, before) => changes.push(...rows.map((row) => ({ row, before }))));
  memory.on("meter", (meter) => changes.push({ meter }));
  // A real start stops the Python agent first.
  const listensOn = (port: number): boolean =>
    port !== real.settings.bridges.controller.port && real.machine.listensOn(port);
  const machine = { ...real.machine, listensOn };
  const agent = new Agent({ ...real, machine, sw: memory.connect(), server: readOnlyServer(reader) });
  const [running, deadline] = [agent.run(), performance.now() + TIMEOUT_MS];
  try {
    while (performance.now() < deadline) {
      await Promise.race([running, pause(LOOK_EVERY_MS)]);
      const { outcome } = agent;
      if (outcome?.failure !== undefined) throw new Retryable(outcome.failure);
      if (outcome) return { memory, snapshot: agent.snapshot(), changes, hold: outcome.hold, notes: outcome.notes };
    }
    throw new Retryable(`the server has not described this host's ports within ${TIMEOUT_MS / 1000} s`);
  } finally {
    agent.stop();
  }
}

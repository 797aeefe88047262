// One run of the real agent over the simulated switch and broker. It can be killed between any two of its steps:
// whatever it has sent by then may still happen, and it hears of nothing more.
import assert from "node:assert";
import { EventEmitter } from "node:events";
import { Agent } from "../../../src/agent/agent.js";
import { FEATURES } from "../../../src/features/index.js";
import type { Settings } from "../../../src/config/settings.js";
import type { Switch } from "../../../src/dataplane/switch.js";
import type { RowChange } from "../../../src/model/switch.js";
import type { openSession } from "../../../src/messaging/session.js";
import type { Machine } from "../../../src/dataplane/machine.js";
import type { Uuid } from "../../../src/model/values.js";
import { ServerLink } from "../../../src/neutron/link.js";
import { FlowRejected, SwitchError } from "../../../src/ovs/openflow/errors.js";
import { TransactionFailed } from "../../../src/ovs/ovsdb/client.js";
import { OvsdbError } from "../../../src/ovs/ovsdb/errors.js";
import { pause } from "../../../src/util/backoff.js";
import type { FakeBroker } from "../support/fake-broker.js";
import { recordingLog } from "../support/settings.js";
import type { SimulatedFile } from "./state-file.js";
import type { SimulatedSwitch } from "./switch.js";

export const MACHINE: Machine = {
  hasAddress: () => true,
  hasIpv6: () => true,
  listensOn: () => false,
  isRoot: () => false,
  hasCapability: () => true,
  exists: () => false,
  readFile: () => undefined,
  writeFile: (path: string) => assert.fail(`The simulation cannot write ${path}`),
  ask: () => Promise.resolve(undefined),
  run: ([name]: readonly string[]) => Promise.reject(new Error(`The simulation has no ${name}`)),
};

export interface Weather {
  /** In place of the parts of `MACHINE`. */
  machine?: Partial<Machine>;
  /** The chance that a bundle times out, having been committed or not. */
  timeouts: number;
  /** The switch refuses a flow with this text in it. */
  poison?: string;
  /** ovsdb-server refuses a transaction with such a change in it. */
  refuses?(change: RowChange): boolean;
  /** Of Open vSwitch. */
  version?: string;
  /** What `fdb/show` prints. */
  learned?: string;
  /** How long the datapath's cache takes to catch up with the flows. */
  revalidationMs?: number;
  /** Stands for the host's programs. */
  run?(command: readonly string[]): Promise<string>;
  stateFile?: SimulatedFile;
  auditsWaitFor?: Promise<unknown>;
  onReport?(update: { up: Uuid[]; down: Uuid[] }): void;
  /** Just before the switch acts on a call, such as `bundle`, `apply` or `flushZone`. */
  onCall?(method: string, args: unknown[]): void;
}

export class SimulatedProcess {
  readonly agent: Agent;
  readonly log = recordingLog();
  alive = true;
  failure: unknown;
  /** It dies when it has taken this many more steps. */
  fuse = Infinity;
  /** What it wrote to the switch before the server had answered it. */
  readonly unprobed: (string | RowChange)[] = [];
  bundles = 0;
  transactions = 0;
  private probed = false;
  private readonly ovsdb: Switch["ovsdb"];

  constructor(
    settings: Settings,
    private readonly sw: SimulatedSwitch,
    broker: FakeBroker,
    private readonly weather: Weather,
  ) {
    const { log } = this;
    const clients = this.connect();
    this.ovsdb = clients.ovsdb;
    const link: ServerLink = new ServerLink(settings, log, () => this.agent.heartbeat, this.watched(broker));
    link.on("ready", () => (this.probed = true));
    const machine = { ...MACHINE, run: weather.run ?? MACHINE.run, ...weather.machine };
    const disk = weather.stateFile?.connect();
    const stateFile = disk && this.slow(disk, ["read", "append", "replace", "remove"], () => false);
    this.agent = new Agent({ settings, log, machine, stateFile, sw: clients, server: link, features: FEATURES });
    this.agent.run().catch((error) => (this.failure = error));
  }

  kill(): void {
    this.alive = false;
    this.ovsdb.stop();
    this.agent.stop();
  }

  /** While the connection to ovsdb-server is down, the agent's view of the rows stands still. */
  setOvsdbConnected(connected: boolean): void {
    const { ovsdb } = this;
    if (!this.alive || connected === ovsdb.state.connected) return;
    Object.assign(ovsdb, { state: { connected, reason: connected ? undefined : "connection refused" } });
    if (connected) {
      ovsdb.start();
      this.sw.emit("rows", [], this.sw.view);
    } else ovsdb.stop();
    ovsdb.emit("state", ovsdb.state);
  }

  private async step(): Promise<void> {
    await pause(Math.random() * 20);
    if (this.alive && --this.fuse <= 0) this.kill();
    if (!this.alive) await new Promise(() => {});
  }

  private watched(broker: FakeBroker): typeof openSession {
    return async (...args) => {
      const session = await broker.open(...args);
      const call: typeof session.call = async (request, options) => {
        if (request.method !== "update_device_list") return session.call(request, options);
        const { devices_up: up, devices_down: down } = request.args as Record<string, Uuid[]>;
        this.weather.onReport?.({ up: up!, down: down! });
        const reply = session.call(request, options);
        await Promise.allSettled([reply, this.step()]);
        return reply;
      };
      return { ...session, call };
    };
  }

  /** Makes each of these methods take time, fail while its daemon is away, and be a place to die. */
  private slow<T extends object>(client: T, methods: (keyof T & string)[], failure: () => Error | false): T {
    for (const method of methods) {
      const work = client[method] as (...args: unknown[]) => Promise<unknown>;
      const slowly = async (...args: unknown[]) => {
        await this.step();
        const error = failure();
        if (error) throw error;
        this.weather.onCall?.(method, args);
        const result = await work(...args);
        await this.step();
        return result;
      };
      Object.assign(client, { [method]: slowly });
    }
    return client;
  }

  private connect(): Switch {
    const { sw, weather } = this;
    const { ovsdb, ofctl, vswitchd, meters, packets, watch } = sw.connect();
    const daemonDown = () => !sw.running && new SwitchError("ovs-vswitchd is down");

    const apply = async (changes: readonly RowChange[]) => {
      if (!this.probed) this.unprobed.push(...changes);
      this.transactions++;
      if (changes.some((it) => weather.refuses?.(it))) throw new TransactionFailed("constraint violation", "no");
      return sw.transact(changes);
    };
    const bundle = async (bridge: string, lines: readonly string[]) => {
      const { poison, timeouts } = weather;
      const bad = poison ? lines.findIndex((line) => line.startsWith("add") && line.includes(poison)) : -1;
      if (bad >= 0) throw new FlowRejected("the switch refused a flow", bad);
      const luck = Math.random();
      this.bundles++;
      if (!this.probed) this.unprobed.push(...lines);
      if (luck >= timeouts / 2) sw.bundle(bridge, lines);
      if (luck < timeouts) throw new SwitchError("ovs-ofctl did not finish");
    };
    const diff: typeof ofctl.diff = async (...args) => {
      await weather.auditsWaitFor;
      return ofctl.diff(...args);
    };
    const call: typeof vswitchd.call = async (command, ...args) => {
      if (command === "version") return `ovs-vswitchd (Open vSwitch) ${weather.version ?? "3.1.0"}`;
      return command === "fdb/show" ? (weather.learned ?? "") : vswitchd.call(command, ...args);
    };
    const revalidated = () => pause(weather.revalidationMs ?? 0);
    const watchWhileAlive = (bridge: string) => {
      const client = this.slow(watch(bridge), ["barrier", "flushZone", "count"], daemonDown);
      const emit = EventEmitter.prototype.emit.bind(client);
      return Object.assign(client, { emit: (name: string, ...args: unknown[]) => this.alive && emit(name, ...args) });
    };
    return {
      ovsdb: this.slow(
        Object.assign(ovsdb, { apply }),
        ["apply"],
        () => !ovsdb.state.connected && new OvsdbError("no connection"),
      ),
      ofctl: this.slow({ ...ofctl, bundle, diff }, ["bundle", "dump", "countByCookie", "diff"], daemonDown),
      vswitchd: this.slow({ call, revalidated }, ["call", "revalidated"], daemonDown),
      meters: this.slow(meters, ["dump", "apply"], daemonDown),
      packets,
      watch: watchWhileAlive,
    };
  }
}

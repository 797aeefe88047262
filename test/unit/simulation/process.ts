// One run of the real agent, link and mirror, over the simulated switch and broker. It can be killed between any two
// of its steps: whatever it has sent by then may still happen, and it hears of nothing more.
import { EventEmitter } from "node:events";
import { Agent } from "../../../src/agent/agent.js";
import type { World } from "../../../src/agent/world.js";
import type { Settings } from "../../../src/config/settings.js";
import type { RowChange } from "../../../src/model/switch.js";
import type { DeviceUpdate } from "../../../src/neutron/api.js";
import { ServerLink } from "../../../src/neutron/link.js";
import { Mirror } from "../../../src/neutron/mirror.js";
import { parseFlow } from "../../../src/openflow/dump.js";
import { FlowRejected, SwitchError } from "../../../src/openflow/errors.js";
import { TransactionFailed } from "../../../src/ovsdb/client.js";
import { pause } from "../../../src/util/backoff.js";
import type { FakeBroker } from "../support/fake-broker.js";
import { recordingLog } from "../support/settings.js";
import { asPrinted, placeOf, type SimulatedSwitch } from "./switch.js";

export interface Weather {
  /** The chance that a bundle times out, having been committed or not. */
  timeouts: number;
  /** The switch refuses a flow with this text in it. */
  poison?: string;
  /** ovsdb-server refuses a transaction with such a change in it. */
  refuses?(change: RowChange): boolean;
  /** Of Open vSwitch. */
  version?: string;
  auditsWaitFor?: Promise<unknown>;
  onReport?(update: DeviceUpdate): void;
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
  private readonly undo: (() => void)[] = [];

  constructor(
    settings: Settings,
    private readonly sw: SimulatedSwitch,
    broker: FakeBroker,
    private readonly weather: Weather,
  ) {
    const { log } = this;
    const link: ServerLink = new ServerLink(settings, log, () => this.agent.heartbeat, broker.open);
    link.on("ready", () => (this.probed = true));
    const updateDevices = link.api.updateDevices.bind(link.api);
    link.api.updateDevices = async (update) => {
      weather.onReport?.(update);
      const reply = updateDevices(update);
      await Promise.allSettled([reply, this.step()]);
      return reply;
    };
    this.agent = new Agent({
      settings,
      log,
      link,
      machine: { hasAddress: () => true, listensOn: () => false },
      mirror: new Mirror(settings.host, link.api, log, { qos: false, securityGroups: true }),
      ovsdb: this.ovsdb(),
      ofctl: this.ofctl(),
      vswitchd: {
        revalidated: () => this.atSwitch(() => {}),
        call: (command: string, bridge: string) =>
          this.atSwitch(() =>
            command === "ofproto/trace"
              ? sw.traceEntry(bridge)
              : `ovs-vswitchd (Open vSwitch) ${weather.version ?? "3.1.0"}`,
          ),
      },
      watch: (bridge: string) => this.watch(bridge),
    } as unknown as World);
    this.agent.run().catch((error) => (this.failure = error));
  }

  kill(): void {
    this.alive = false;
    for (const undo of this.undo.splice(0)) undo();
    this.agent.stop();
  }

  private async step(): Promise<void> {
    await pause(Math.random() * 20);
    if (this.alive && --this.fuse <= 0) this.kill();
    if (!this.alive) await new Promise(() => {});
  }

  private async atSwitch<T>(work: () => T): Promise<T> {
    await this.step();
    if (!this.sw.running) throw new SwitchError("ovs-vswitchd is down");
    const result = work();
    await this.step();
    return result;
  }

  private listen(event: "rows" | "flow" | "daemon", listener: (...args: never[]) => void): void {
    this.sw.on(event, listener as () => void);
    this.undo.push(() => this.sw.off(event, listener as () => void));
  }

  private ovsdb() {
    const ovsdb = Object.assign(new EventEmitter(), {
      view: this.sw.view,
      state: { connected: true },
      start: () => this.listen("rows", () => ovsdb.emit("change", (ovsdb.view = this.sw.view))),
      stop: () => {},
      lock: async () => true,
      apply: async (changes: readonly RowChange[]) => {
        await this.step();
        if (!this.probed) this.unprobed.push(...changes);
        const { refuses } = this.weather;
        this.transactions++;
        if (changes.some((change) => refuses?.(change))) throw new TransactionFailed("constraint violation", "no");
        const done = this.sw.transact(changes);
        await this.step();
        return done;
      },
    });
    return ovsdb;
  }

  private ofctl() {
    const all = (bridge: string) => [...this.sw.flows(bridge).values()];
    return {
      bundle: (bridge: string, lines: readonly string[]) =>
        this.atSwitch(() => {
          const { poison, timeouts } = this.weather;
          const bad =
            poison === undefined ? -1 : lines.findIndex((line) => line.startsWith("add") && line.includes(poison));
          if (bad >= 0) throw new FlowRejected("the switch refused a flow", bad);
          const luck = Math.random();
          this.bundles++;
          if (!this.probed) this.unprobed.push(...lines);
          if (luck >= timeouts / 2) this.sw.bundle(bridge, lines);
          if (luck < timeouts) throw new SwitchError("ovs-ofctl did not finish");
        }),
      dump: (bridge: string, filter?: string) =>
        this.atSwitch(() => all(bridge).filter(({ table }) => !filter || filter === `table=${table}`)),
      census: (bridge: string) =>
        this.atSwitch(() =>
          all(bridge).reduce((counts, { cookie }) => counts.set(cookie, (counts.get(cookie) ?? 0) + 1), new Map()),
        ),
      diff: async (bridge: string, desired: readonly string[], { changing }: { changing: ReadonlySet<string> }) => {
        await this.weather.auditsWaitFor;
        return this.atSwitch(() => {
          desired = desired.map(asPrinted);
          const wanted = new Set(desired);
          const missing = desired.filter((text) => this.sw.flows(bridge).get(placeOf(parseFlow(text)!))?.text !== text);
          const ignored = new Set([...changing].map((key) => placeOf(parseFlow(asPrinted(`${key},actions=drop`))!)));
          return {
            missing: missing.filter((text) => !ignored.has(placeOf(parseFlow(text)!))),
            extra: all(bridge).filter((flow) => !wanted.has(flow.text) && !ignored.has(placeOf(flow))),
          };
        });
      },
    };
  }

  private watch(bridge: string) {
    const follow = () => {
      const connected = this.sw.running && this.sw.view.bridges.has(bridge);
      if (connected === watch.connected) return;
      watch.connected = connected;
      watch.emit(connected ? "up" : "down", "the connection was closed");
    };
    const watch = Object.assign(new EventEmitter(), {
      connected: false,
      start: () => {
        this.listen("daemon", follow);
        this.listen("rows", follow);
        this.listen("flow", (name: string, event: object) => name === bridge && watch.emit("flow", event));
        follow();
      },
      stop: () => {},
      barrier: () => this.atSwitch(() => {}),
      flushZone: () => this.atSwitch(() => {}),
      count: (cookie?: bigint) =>
        this.atSwitch(
          () => [...this.sw.flows(bridge).values()].filter((flow) => (cookie ?? flow.cookie) === flow.cookie).length,
        ),
    });
    return watch;
  }
}

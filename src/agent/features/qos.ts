// The qos extension. Rows and meters are in place before a port's flows, and a meter goes only after the flows that
// name it. Whatever a predecessor left is changed in place, so a limit holds through a restart.
import type { Host } from "../../model/host.js";
import { same } from "../../model/same.js";
import type { Meter, MeterChange } from "../../model/shaping.js";
import type { RowChange, SwitchView } from "../../model/switch.js";
import { SwitchError } from "../../openflow/errors.js";
import type { Meters } from "../../openflow/meters.js";
import type { Part } from "../../pipeline/part.js";
import { assignMeters, meterChanges, metersOf, qosPortEdits, type MeteredPort } from "../../pipeline/qos-meters.js";
import { qosChanges, qosPortsOf, unusedQos } from "../../pipeline/qos-rows.js";
import { qosParts } from "../../pipeline/qos.js";
import { pause } from "../../util/backoff.js";
import type { Feature, FeatureEvents } from "../feature.js";
import { writesByRow } from "../row-writer.js";
import type { World } from "../world.js";
import { PortLimits } from "./port-limits.js";

/** The switch reports no change to a meter. One that is deleted shows by its flows, which go with it. */
const CHECK_METERS_MS = 3000;

export class Qos extends PortLimits implements Feature {
  /** What the rows and meters were last made right for. */
  private settled: readonly unknown[] = [];
  private flows: Part[] = [];
  /** Absent while it is not known which meters br-int has. */
  private onSwitch: Map<number, Meter | undefined> | undefined;
  /** Meters that go when no port needs them: this run's, and all that were there at the start. */
  private ours: Set<number> | undefined;
  private wanted = new Map<number, Meter>();
  private generation = 0;
  private refusals = "";
  /** The view in which unused rows and meters were last looked for. */
  private tidied: SwitchView | undefined;
  /** Whether a meter has been seen to differ from what it should be. */
  private suspect = false;
  private readonly stopping = new AbortController();

  constructor(
    private readonly world: World,
    private readonly events: FeatureEvents,
    private readonly meters: Pick<Meters, "dump" | "apply">,
  ) {
    super(world.mirror);
    void this.watchMeters();
  }

  async beforeFlows(host: Host, intact: boolean): Promise<void> {
    const { view, settings } = host;
    const concerned = qosPortsOf(host, this.limits);
    const physical = [...settings.bridges.mappings.values()].map((name) => view.bridges.get(name));
    const inputs = [view.qos, view.queues, physical, concerned];
    const { suspect } = this;
    this.suspect = false;
    if (!intact || suspect) this.onSwitch = undefined;
    if (this.onSwitch && same(inputs, this.settled)) return;
    this.settled = [];
    const onSwitch = (this.onSwitch ??= await this.meters.dump());
    const edited = suspect ? this.countEdited(onSwitch) : 0;
    this.ours ??= new Set(onSwitch.keys());
    const ports = assignMeters(concerned, settings, onSwitch.keys());

    const edits = qosPortEdits(ports);
    const changes = qosChanges(host, ports);
    const shaped = await this.write("qos rows", view, changes, true);
    const policed = (await this.events.writer.write("qos of ports", writesByRow(view, edits), true)).size === 0;
    await this.putMeters(ports, onSwitch);
    if (edited > 0) this.events.repaired(`${edited} meters on ${settings.bridges.integration}`);
    this.flows = qosParts(settings.bridges.integration, ports, this.generation);
    if (shaped && policed) this.settled = inputs;
    this.tidied = undefined;
  }

  parts(): Part[] {
    return this.flows;
  }

  async afterFlows(): Promise<void> {
    const { view } = this.world.ovsdb;
    if (view === undefined || view === this.tidied) return;
    const removed = await this.write("unused qos rows", view, unusedQos(view), false);
    const unused = [...(this.ours ?? [])].filter((id) => !this.wanted.has(id));
    await this.changeMeters(unused.map((id) => ({ kind: "delete", id })));
    for (const id of unused) this.ours?.delete(id);
    if (removed) this.tidied = view;
  }

  stop(): void {
    this.stopping.abort();
  }

  private async watchMeters(): Promise<void> {
    const { signal } = this.stopping;
    for (;;) {
      await pause(CHECK_METERS_MS, signal);
      if (signal.aborted) return;
      if (this.onSwitch === undefined || this.wanted.size === 0) continue;
      try {
        if (this.countEdited(await this.meters.dump()) === 0) continue;
        // Our own write may have crossed the dump, so the next pass reads the meters again.
        this.suspect = true;
        this.events.wake();
      } catch (error) {
        if (!(error instanceof SwitchError)) throw error;
      }
    }
  }

  private countEdited(onSwitch: ReadonlyMap<number, Meter | undefined>): number {
    return meterChanges(this.wanted, onSwitch).filter(({ kind }) => kind === "modify").length;
  }

  /** Returns whether none was refused. */
  private async write(step: string, view: SwitchView, changes: readonly RowChange[], wait: boolean): Promise<boolean> {
    return (await this.events.writer.write(step, writesByRow(view, changes), wait)).size === 0;
  }

  /** A meter that the switch refuses makes it refuse that port's flow too, which sets that one port aside. */
  private async putMeters(
    ports: readonly MeteredPort[],
    onSwitch: ReadonlyMap<number, Meter | undefined>,
  ): Promise<void> {
    this.wanted = metersOf(ports);
    const changes = meterChanges(this.wanted, onSwitch);
    for (const id of this.wanted.keys()) this.ours?.add(id);
    const refusals = await this.changeMeters(changes);
    if (changes.some(({ kind, id }) => kind === "add" && !refusals.has(id))) this.generation++;
    const text = [...refusals].map(([id, reason]) => `${id} (${reason})`).join(", ");
    if (text !== "" && text !== this.refusals) this.world.log.warn(`The switch refuses meters: ${text.slice(0, 300)}`);
    this.refusals = text;
  }

  private async changeMeters(changes: readonly MeterChange[]): Promise<ReadonlyMap<number, string>> {
    if (changes.length === 0) return new Map();
    const { onSwitch } = this;
    // If the switch does not answer, it may have made any of the changes.
    this.onSwitch = undefined;
    const refusals = await this.meters.apply(changes);
    for (const change of changes) {
      if (change.kind === "delete") onSwitch?.delete(change.id);
      else onSwitch?.set(change.id, change.meter);
    }
    if (refusals.size === 0) this.onSwitch = onSwitch;
    return refusals;
  }
}

// Puts the saved flows back where the switch has none, while the agent still waits for its first sync. They go in under
// the cookies that they had, so to that sync they are the previous run's flows, like any others.
import type { Bridge } from "../dataplane/bridge.js";
import type { Dataplane } from "../dataplane/dataplane.js";
import type { SwitchContext } from "../dataplane/switch.js";
import type { MeterChange } from "../model/meter.js";
import { vifOf } from "../model/vif.js";
import { placeOf } from "../ovs/openflow/dump.js";
import { cookieText } from "../ovs/openflow/flow.js";
import { patchChanges } from "../pipeline/bridge-rows.js";
import { writesByRow, type Write } from "../pipeline/contribution.js";
import { Int } from "../pipeline/tables.js";
import type { LocalPort, PortTable } from "../ports/port-table.js";
import { isTagged, openingChanges, recordChange, sealChange } from "../ports/rows.js";
import { mapInTurns } from "../util/turns.js";
import type { SavedInterface, SavedState } from "./format.js";
import { NOWHERE, ofportsIn, renumber } from "./renumber.js";

type SavedPort = NonNullable<SavedInterface["port"]>;

/** Nova's `vif_plugging_timeout`. */
const NOVA_WAITS_MS = 300_000;

const adding = (flow: string): string => `add ${flow}`;
const matchedOfports = (flow: string): number[] => ofportsIn(flow.slice(0, flow.indexOf(",actions=")));

function writesOf(ports: readonly LocalPort[], changesOf: (port: LocalPort) => Write["changes"]): Write[] {
  return ports.map((port) => ({ owner: `interface/${port.state.vif.row.name}`, changes: changesOf(port) }));
}

export class Restorer {
  /** By bridge: the numbering that its flows were last brought in line with. */
  private readonly numberings = new Map<string, string>();
  private readonly restoredAt = new WeakMap<LocalPort, number>();
  private hasFilledBridge = false;

  constructor(
    private readonly state: SavedState,
    private readonly context: SwitchContext,
    private readonly dataplane: Dataplane,
    private readonly ports: PortTable,
    /** Called before saved flows or tags are put back. `whole` means all of a bridge's flows. */
    private readonly announce: (what: string, whole: boolean) => Promise<void>,
  ) {}

  /** The order is that of a reconcile pass, for the same reasons. */
  async restore(): Promise<void> {
    const { setup, rows } = this.dataplane;
    if ((await this.emptyBridges())?.length) await setup.claimBridges();
    const empty = await this.emptyBridges();
    if (empty === undefined) return;

    const saved = this.savedPorts();
    for (const port of saved.keys()) this.ports.send(port, { kind: "opened" });
    const untagged = this.ports.all.filter((port) => {
      const localVlan = saved.get(port)?.localVlan;
      const { row, interface: device } = port.state.vif;
      return device.ofport !== undefined && (localVlan === undefined || !isTagged(row, localVlan));
    });
    await rows.write(
      "seal ports",
      writesOf(untagged, ({ state }) => [sealChange(state.vif)]),
      { wait: true },
    );

    for (const bridge of this.present) {
      const numbers = this.numbersOn(bridge.name, saved);
      const numbering = JSON.stringify([...numbers]);
      if (empty.includes(bridge)) await this.fill(bridge, numbers);
      else if (this.numberings.get(bridge.name) !== numbering) await this.complete(bridge, numbers);
      this.numberings.set(bridge.name, numbering);
    }
    if (this.hasFilledBridge) {
      await setup.secureBridges();
      const joins = patchChanges(this.context.settings, rows.view, (name) => this.numberings.has(name));
      await rows.write("join patch ports", writesByRow(rows.view, joins));
    }

    const opening = untagged.filter((port) => saved.has(port));
    if (opening.length > 0) await this.announce(`the tags of ${opening.length} of ${saved.size} ports`, false);
    await rows.write(
      "open ports",
      writesOf(opening, (port) => openingChanges(port.state, saved.get(port) as SavedPort)),
    );
    await this.waiveDown([...saved.keys()]);
  }

  /**
   * A port that is plugged again goes through DOWN, so that Nova gets its event. Once Nova has stopped waiting, that
   * would only cut a running guest off from its tunnel peers when the server returns.
   */
  private async waiveDown(ports: readonly LocalPort[]): Promise<void> {
    const now = performance.now();
    for (const port of ports) if (!this.restoredAt.has(port)) this.restoredAt.set(port, now);
    const old = ports.filter((port) => now - (this.restoredAt.get(port) ?? now) >= NOVA_WAITS_MS);
    for (const port of old) if (port.state.owesDown) this.ports.send(port, { kind: "seen-down" });
    await this.dataplane.rows.write(
      "waive reports",
      writesOf(old, ({ state }) => [recordChange(state)]),
    );
  }

  private get present(): Bridge[] {
    const { bridges, rows } = this.dataplane;
    return [...bridges.values()].filter(({ name }) => rows.view.bridges.has(name));
  }

  private cookieOf({ name }: Bridge): bigint {
    return BigInt(this.state.cookies[name] ?? 0);
  }

  /** Absent while a bridge does not answer. Its flows may be missing, and then br-int must send it nothing. */
  private async emptyBridges(): Promise<Bridge[] | undefined> {
    const empty: Bridge[] = [];
    for (const bridge of this.present) {
      if (!bridge.watch.connected) return undefined;
      if ((await bridge.watch.count(this.cookieOf(bridge))) === 0 && this.state.contents.of(bridge.name).flows.size > 0)
        empty.push(bridge);
    }
    return empty;
  }

  /** If two interfaces claim one port, the one that was plugged last gets it. */
  private savedPorts(): Map<LocalPort, SavedPort> {
    const plugged = this.ports.all.filter(({ state }) => state.vif.interface.ofport !== undefined);
    const byId = new Map(
      plugged.toSorted((a, b) => a.state.rank - b.state.rank).map((port) => [port.state.vif.portId, port]),
    );
    const saved = new Map<LocalPort, SavedPort>();
    for (const { port } of this.state.contents.of(this.dataplane.integration.name).interfaces.values()) {
      const local = port && byId.get(port.portId);
      if (local) saved.set(local, port);
    }
    return saved;
  }

  /** The ofport that each saved interface has now, by the one that it had. */
  private numbersOn(bridge: string, saved: ReadonlyMap<LocalPort, SavedPort>): Map<number, number> {
    const rows = [...(this.dataplane.rows.view.bridges.get(bridge)?.ports.values() ?? [])];
    const others = rows.flatMap((row) =>
      bridge === this.dataplane.integration.name && vifOf(row) ? [] : row.interfaces,
    );
    const byName = new Map(others.map(({ name, ofport }) => [name, ofport]));
    const byId = new Map(Array.from(saved, ([{ state }, { portId }]) => [portId, state.vif.interface.ofport]));
    const numbers = new Map<number, number>();
    for (const [old, { name, port }] of this.state.contents.of(bridge).interfaces) {
      const now = port ? byId.get(port.portId) : byName.get(name);
      if (now !== undefined) numbers.set(old, now);
    }
    return numbers;
  }

  private async addMeters({ name }: Bridge): Promise<void> {
    const { meters } = this.state.contents.of(name);
    if (meters.size === 0) return;
    const present = await this.context.sw.meters.dump();
    const missing = [...meters].filter(([id]) => !present.has(id));
    await this.context.sw.meters.apply(missing.map(([id, meter]): MeterChange => ({ kind: "add", id, meter })));
  }

  private async flowsOf(bridge: Bridge, numbers: ReadonlyMap<number, number>): Promise<string[]> {
    const cookie = cookieText(this.cookieOf(bridge));
    const flows = await mapInTurns([...this.state.contents.of(bridge.name).flows], ([key, actions]) =>
      renumber(`cookie=${cookie},${key},actions=${actions}`, numbers),
    );
    return flows.filter((flow) => !matchedOfports(flow).includes(NOWHERE));
  }

  private async fill(bridge: Bridge, numbers: ReadonlyMap<number, number>): Promise<void> {
    this.hasFilledBridge = true;
    await this.announce(`the flows of ${bridge.name}`, true);
    await this.addMeters(bridge);
    await this.context.sw.ofctl.bundle(bridge.name, (await this.flowsOf(bridge, numbers)).map(adding));
  }

  /** For a bridge that has its flows. Only those are written that name an interface which has come, gone or moved. */
  private async complete(bridge: Bridge, numbers: ReadonlyMap<number, number>): Promise<void> {
    const { ofctl } = this.context.sw;
    const { missing, extra } = await ofctl.diff(bridge.name, await this.flowsOf(bridge, numbers));
    // An interface may have left and come back under its old number.
    const unheard = missing.filter((flow) => flow.includes(`,table=${Int.classify.id},`)).flatMap(matchedOfports);
    const running = new Set([...numbers].flatMap(([old, now]) => (old === now && !unheard.includes(now) ? now : [])));
    const isDue = (text: string): boolean => ofportsIn(text).some((ofport) => !running.has(ofport));
    const gone = extra
      .filter(({ cookie }) => cookie === this.cookieOf(bridge))
      .map(placeOf)
      .filter(isDue);
    const added = missing.filter(isDue);
    if (added.some((flow) => matchedOfports(flow).length > 0))
      await this.announce(`the flows of the ports that are new on ${bridge.name}`, false);
    if (gone.length + added.length === 0) return;
    await this.addMeters(bridge);
    await ofctl.bundle(bridge.name, [...gone.map((place) => `delete_strict ${place}`), ...added.map(adding)]);
  }
}

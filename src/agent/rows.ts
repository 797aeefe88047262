// The reconciler's writes to OVSDB, in the order that a pass makes them.
import type { Host } from "../model/host.js";
import type { RowChange, SwitchView } from "../model/switch.js";
import { DEAD_VLAN, liveTag, type Vif } from "../model/vif.js";
import { bridgeChanges, missingPatchChanges, patchChanges } from "../pipeline/bridge-rows.js";
import { physicalPatch } from "../pipeline/patches.js";
import { compileHostTraffic } from "../pipeline/physical.js";
import { isTagged, sealChange, tagChange } from "../pipeline/port-rows.js";
import { tunnelPortChanges, unusedTunnelPorts } from "../pipeline/tunnel-ports.js";
import type { Bridge } from "./bridge.js";
import { markChange, markWithdrawal, type Plug } from "./readiness.js";
import type { World } from "./world.js";

/** The switch changed under a transaction, which therefore wrote nothing. The pass begins again. */
export class Overtaken extends Error {}

function present(changes: readonly (RowChange | undefined)[]): RowChange[] {
  return changes.filter((change) => change !== undefined);
}

/** A device on the dead VLAN that the switch is about to open. Sealing it now would only delay that. */
function isOpening({ row, interface: { ofport, error } }: Vif): boolean {
  return row.tag === DEAD_VLAN && ofport === undefined && error === undefined;
}

export class Rows {
  /** Whether every patch port has been joined, so that a further change to one is a repair. */
  private joined = false;

  constructor(
    private readonly world: World,
    private readonly bridges: ReadonlyMap<string, Bridge>,
    private readonly repaired: (what: string) => void,
  ) {}

  get view(): SwitchView {
    const { view } = this.world.ovsdb;
    if (view === undefined) throw new Error("OVSDB has not been read yet");
    return view;
  }

  async withdrawFalseMarks(plugs: readonly Plug[]): Promise<void> {
    await this.write(present(plugs.map(markWithdrawal)));
  }

  /**
   * After a reboot the broker may lie behind a physical bridge that has no flows. NORMAL is safe there as long as no
   * frame can cross to or from br-int.
   */
  async openEmptyBridges(): Promise<void> {
    const { bridges: settings } = this.world.settings;
    const isDark = async (name: string): Promise<boolean> => {
      const bridge = this.bridges.get(name);
      return (
        this.view.bridges.get(name)?.failMode === "secure" &&
        bridge?.watch.connected === true &&
        (await bridge.watch.count()) === 0
      );
    };
    for (const name of settings.mappings.values()) {
      if (!(await isDark(name))) continue;
      const joined = this.view.bridges.get(settings.integration)?.ports.has(physicalPatch(name).inner);
      if (joined && !(await isDark(settings.integration))) continue;
      await this.bridges.get(name)?.installAlone(compileHostTraffic(name));
      this.world.log.info(`${name} had no flows: it now switches the host's own traffic`);
    }
  }

  /** Bridges, then their patch ports. */
  async prepareBridges(): Promise<void> {
    const { settings } = this.world;
    const changes = bridgeChanges(settings, this.view);
    const flushed = [...this.view.bridges.values()].filter(({ uuid }) =>
      changes.some(
        (change) =>
          change.kind === "edit-bridge" &&
          change.bridge === uuid &&
          (change.edit.addController ?? change.edit.datapathType),
      ),
    );
    await this.mend("the settings of a bridge", changes);
    for (const { name, ports } of flushed) {
      const bridge = this.bridges.get(name);
      bridge?.invalidate();
      // The host's own address may be on this bridge, and with it the way to the broker.
      const physical = [...settings.bridges.mappings.values()].includes(name);
      if (physical && !ports.has(physicalPatch(name).outer)) await bridge?.installAlone(compileHostTraffic(name));
    }
    await this.mend("a patch port", missingPatchChanges(settings, this.view));
  }

  async prepareTunnels(host: Host): Promise<void> {
    await this.write(tunnelPortChanges(host), true);
  }

  /** Takes each port that is not wired out of NORMAL's floods. */
  async seal(plugs: readonly Plug[], isToBeWired: (plug: Plug) => boolean): Promise<void> {
    const unwired = plugs.filter((plug) => !isToBeWired(plug) && !isOpening(plug.vif));
    const arriving = plugs.filter(
      (plug) => isToBeWired(plug) && !plug.inherited && liveTag(plug.vif.row) === undefined,
    );
    // Between its flows and its tag, a new port floods to the dead VLAN. If it is alone there, that saves a write.
    const alone = unwired.length === 0 && arriving.length === 1 && arriving[0]?.vif.row.tag === DEAD_VLAN;
    const changes = present((alone ? [] : [...unwired, ...arriving]).map(({ vif }) => sealChange(vif)));
    await this.write(changes, arriving.length > 0);
  }

  /**
   * Opens what the flows are now in place for: ports, and the patches between the bridges. The notes go in the same
   * transaction, since a tag without a note is taken for a port that another agent has reported.
   */
  async open(host: Host, wired: readonly Plug[], notes: readonly (RowChange | undefined)[]): Promise<void> {
    const tags = wired.map(({ vif, network }) => network && tagChange(vif, network));
    const altered = wired.filter(
      ({ vif, network, confirmed }) =>
        confirmed && confirmed.localVlan === network?.localVlan && !isTagged(vif.row, confirmed.localVlan),
    );
    const inStep = (name: string): boolean => this.bridges.get(name)?.inStep === true;
    const { tunnel } = host.settings.bridges;
    const bridge = host.view.bridges.get(tunnel)?.uuid ?? "";
    const unused = inStep(tunnel) ? unusedTunnelPorts(host) : [];
    const patches = patchChanges(host.settings, host.view, inStep);
    const switching = [
      ...present(tags),
      ...patches,
      ...unused.map(({ row }): RowChange => ({ kind: "delete-port", bridge, port: row.uuid })),
    ];
    await this.write([...switching, ...present(notes)], switching.length > 0);
    if (this.joined && patches.length > 0) this.repaired("a patch port");
    this.joined = [...this.bridges.keys()].every(inStep);
    for (const plug of altered) this.repaired(`the tag of ${plug.vif.row.name}`);
    for (const {
      interface: { ofport },
    } of unused)
      if (ofport !== undefined) this.bridges.get(tunnel)?.forgetLearned({}, ofport);
  }

  async mark(plugs: readonly Plug[]): Promise<void> {
    const now = Date.now();
    const due = plugs.flatMap((plug) => {
      const change = markChange(plug, now);
      return change ? { plug, change, proof: plug.effective } : [];
    });
    await this.write(due.map(({ change }) => change));
    // If the switch went down meanwhile, the proof is gone and the next pass withdraws the mark.
    for (const { plug, proof } of due) plug.markHolds = plug.effective === proof;
  }

  private async mend(what: string, changes: readonly RowChange[]): Promise<void> {
    if (changes.length > 0) this.joined = false;
    if (changes.length > 0 && this.bridges.get(this.world.settings.bridges.integration)?.swapped) this.repaired(what);
    await this.write(changes, true);
  }

  /** With `wait`, until ovs-vswitchd has acted on the changes. */
  private async write(changes: readonly RowChange[], wait = false): Promise<void> {
    if (changes.length > 0 && !(await this.world.ovsdb.apply(changes, { wait }))) throw new Overtaken();
  }
}

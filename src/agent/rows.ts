// The reconciler's writes to OVSDB, in the order that a pass makes them.
import type { Host } from "../model/host.js";
import type { RowChange, SwitchView } from "../model/switch.js";
import { DEAD_VLAN, liveTag, type Vif } from "../model/vif.js";
import { bridgeSteps, missingPatchChanges, patchChanges } from "../pipeline/bridge-rows.js";
import type { Owner } from "../pipeline/part.js";
import { physicalPatch } from "../pipeline/patches.js";
import { compileHostTraffic } from "../pipeline/physical.js";
import { isTagged, sealChange, tagChange } from "../pipeline/port-rows.js";
import { tunnelPortChanges, tunnelPortsOn, unusedTunnelPorts } from "../pipeline/tunnel-ports.js";
import { Backoff } from "../util/backoff.js";
import type { Bridge } from "./bridge.js";
import { keepsManager, managerChanges } from "./manager.js";
import { noteChange } from "./notes.js";
import { markChange, markWithdrawal, type Plug } from "./readiness.js";
import { writesByRow, type RowWriter, type Write } from "./row-writer.js";
import type { World } from "./world.js";

function ownerOf({ vif }: Plug): Owner {
  return `port/${vif.portId ?? vif.row.name}/${vif.interface.ofport ?? "-"}`;
}

function writesOf(plugs: readonly Plug[], changesOf: (plug: Plug) => (RowChange | undefined)[]): Write[] {
  return plugs.map((plug) => ({ owner: ownerOf(plug), changes: changesOf(plug) }));
}

/** A device on the dead VLAN that the switch is about to open. Sealing it now would only delay that. */
function isOpening({ row, interface: { ofport, error } }: Vif): boolean {
  return row.tag === DEAD_VLAN && ofport === undefined && error === undefined;
}

export class Rows {
  /** The tunnel ports that peers need and ovs-vswitchd cannot open, and why. */
  unopened: ReadonlyMap<Owner, string> = new Map();
  /** Whether every patch port has been joined, so that a further change to one is a repair. */
  private joined = false;
  /** Decided once: a listener outlives its deleted row for a moment. */
  private keepsManager: boolean | undefined;
  private readonly failOpen = { backoff: new Backoff(2000, 60_000), notBefore: 0 };

  constructor(
    private readonly world: World,
    private readonly writer: RowWriter,
    private readonly bridges: ReadonlyMap<string, Bridge>,
    private readonly repaired: (what: string) => void,
  ) {}

  get view(): SwitchView {
    const { view } = this.world.ovsdb;
    if (view === undefined) throw new Error("OVSDB has not been read yet");
    return view;
  }

  /** The bridges whose hidden fail-open flow the next pass will try to remove. */
  get failingOpen(): Bridge[] {
    if (performance.now() < this.failOpen.notBefore) return [];
    return [...this.bridges.values()].filter(({ bypass }) => bypass?.failOpen);
  }

  async withdrawFalseMarks(plugs: readonly Plug[]): Promise<void> {
    await this.writer.write(
      "withdraw marks",
      writesOf(plugs, (plug) => [markWithdrawal(plug)]),
    );
  }

  async prepareManager(): Promise<void> {
    const { settings, machine, log } = this.world;
    this.keepsManager ??= keepsManager(settings, this.view, machine);
    const changes = this.keepsManager ? managerChanges(settings, this.view) : [];
    const refused = await this.writer.write("manager", writesByRow(this.view, changes));
    if (changes.length > refused.size) log.info("Added the Manager row through which os-vif plugs guests");
  }

  /** Bridges, then their patch ports. */
  async prepareBridges(): Promise<void> {
    const { settings } = this.world;
    const before = this.view.bridges;
    await this.reopenFailedBridges();
    await this.mend("secure bridges", "the fail mode of a bridge", bridgeSteps(settings, this.view).secure);
    await this.mend("claim bridges", "the settings of a bridge", bridgeSteps(settings, this.view).claim);
    for (const [name, bridge] of this.bridges) {
      const [old, now] = [before.get(name), this.view.bridges.get(name)];
      if (!old || !now) continue;
      // A first controller flushes a bridge, and so do a new fail mode without one and a new datapath.
      const claimed = old.controllers.length === 0 && (now.controllers.length > 0 || now.failMode !== old.failMode);
      if (!claimed && old.datapathType === now.datapathType) continue;
      bridge.invalidate();
      // The host's own address may be on this bridge, and with it the way to the broker.
      const physical = [...settings.bridges.mappings.values()].includes(name);
      if (physical && !old.ports.has(physicalPatch(name).outer)) await bridge.installAlone([compileHostTraffic(name)]);
    }
    await this.mend("patch ports", "a patch port", missingPatchChanges(settings, this.view));
  }

  /** Ends the standalone mode of bridges that have a controller. Their flows are in place, and this flushes none. */
  async secureBridges(): Promise<void> {
    const { close } = bridgeSteps(this.world.settings, this.view);
    await this.mend("close bridges", "the fail mode of a bridge", close);
    if (close.length > 0) for (const bridge of this.bridges.values()) bridge.doubtEntry();
  }

  async prepareTunnels(host: Host): Promise<void> {
    await this.writer.write("tunnel ports", writesByRow(this.view, tunnelPortChanges(host)), true);
    const unopened = tunnelPortsOn(this.view.bridges.get(host.settings.bridges.tunnel)).filter(
      ({ type, peer, interface: row }) => row.error && row.ofport === undefined && host.peers.get(type)?.has(peer),
    );
    this.unopened = new Map(unopened.map(({ interface: row }) => [`interface/${row.name}`, row.error ?? ""]));
  }

  /** Takes each port that is not wired out of NORMAL's floods. */
  async seal(plugs: readonly Plug[], isToBeWired: (plug: Plug) => boolean): Promise<void> {
    const unwired = plugs.filter((plug) => !isToBeWired(plug) && !isOpening(plug.vif));
    const arriving = plugs.filter(
      (plug) => isToBeWired(plug) && !plug.inherited && liveTag(plug.vif.row) === undefined,
    );
    // Between its flows and its tag, a new port floods to the dead VLAN. If it is alone there, that saves a write.
    const alone = unwired.length === 0 && arriving.length === 1 && arriving[0]?.vif.row.tag === DEAD_VLAN;
    const writes = writesOf(alone ? [] : [...unwired, ...arriving], ({ vif }) => [sealChange(vif)]);
    await this.writer.write("seal ports", writes, arriving.length > 0);
  }

  /**
   * Opens what the flows are now in place for: ports, and the patches between the bridges. A port's note goes with its
   * tag, since a tag without a note is taken for a port that another agent has reported. Returns the open ports.
   */
  async open(host: Host, plugs: readonly Plug[], wired: readonly Plug[], roll?: RowChange): Promise<Plug[]> {
    const tags = new Map(wired.map((plug) => [plug, plug.network && tagChange(plug.vif, plug.network)]));
    const altered = wired.filter(
      ({ vif, network, confirmed }) =>
        confirmed && confirmed.localVlan === network?.localVlan && !isTagged(vif.row, confirmed.localVlan),
    );
    const inStep = (name: string): boolean => this.bridges.get(name)?.inStep === true;
    const { tunnel } = host.settings.bridges;
    const bridge = host.view.bridges.get(tunnel)?.uuid ?? "";
    const unused = inStep(tunnel) ? unusedTunnelPorts(host) : [];
    const patches = writesByRow(host.view, patchChanges(host.settings, host.view, inStep));
    const removals = unused.map(({ row }): RowChange => ({ kind: "delete-port", bridge, port: row.uuid }));
    const writes = [
      ...writesOf(plugs, (plug) => [tags.get(plug), noteChange(plug)]),
      ...patches,
      ...writesByRow(host.view, roll ? [...removals, roll] : removals),
    ];
    const switching = patches.length + unused.length > 0 || [...tags.values()].some((tag) => tag !== undefined);
    const refused = await this.writer.write("open ports", writes, switching);
    const isOpen = (plug: Plug): boolean => refused.size === 0 || !refused.has(ownerOf(plug)) || !tags.get(plug);
    if (this.joined && patches.some(({ owner }) => !refused.has(owner))) this.repaired("a patch port");
    this.joined = [...this.bridges.keys()].every(inStep);
    for (const plug of altered.filter(isOpen)) this.repaired(`the tag of ${plug.vif.row.name}`);
    for (const { row, interface: member } of unused) {
      if (member.ofport !== undefined && !refused.has(`interface/${row.name}`))
        this.bridges.get(tunnel)?.forgetLearned({}, member.ofport);
    }
    return wired.filter(isOpen);
  }

  async mark(plugs: readonly Plug[]): Promise<void> {
    const now = Date.now();
    const due = plugs.flatMap((plug) => {
      const change = markChange(plug, now);
      return change ? { plug, owner: ownerOf(plug), changes: [change], proof: plug.effective } : [];
    });
    const refused = await this.writer.write(
      "mark ports",
      due.map(({ owner, changes }) => ({ owner, changes })),
    );
    // If the switch went down meanwhile, the proof is gone and the next pass withdraws the mark.
    for (const { plug, owner, proof } of due) plug.markHolds = plug.effective === proof && !refused.has(owner);
  }

  /**
   * Open vSwitch deletes its fail-open flow only when a bridge leaves the fail-open state, so the bridge is put into
   * that state. That flushes the other flows. They are installed again under the hidden one, which goes on forwarding.
   */
  private async reopenFailedBridges(): Promise<void> {
    const failed = this.failingOpen;
    const changes = failed.flatMap(({ name }): RowChange[] => {
      const row = this.view.bridges.get(name);
      return row?.controllers.length
        ? [{ kind: "edit-bridge", bridge: row.uuid, edit: { failMode: "standalone" } }]
        : [];
    });
    await this.writer.write("fail open", writesByRow(this.view, changes), true);
    if (failed.length > 0) this.failOpen.notBefore = performance.now() + this.failOpen.backoff.nextMs();
    for (const bridge of failed) bridge.invalidate();
  }

  private async mend(step: string, what: string, changes: readonly RowChange[]): Promise<void> {
    const writes = writesByRow(this.view, changes);
    const swapped = this.bridges.get(this.world.settings.bridges.integration)?.swapped;
    const refused = await this.writer.write(step, writes, true);
    if (writes.every(({ owner }) => refused.has(owner))) return;
    this.joined = false;
    if (swapped) this.repaired(what);
  }
}

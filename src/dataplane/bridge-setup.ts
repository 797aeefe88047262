// Writes the rows of the bridges, their patch ports and the Manager.
import type { RowChange } from "../model/switch.js";
import { bridgeSteps, missingPatchChanges, patchChanges } from "../pipeline/bridge-rows.js";
import { writesByRow, type Write } from "../pipeline/contribution.js";
import { physicalPatch } from "../pipeline/patches.js";
import { compileHostTraffic } from "../pipeline/physical.js";
import { Backoff } from "../util/backoff.js";
import type { Bridge } from "./bridge.js";
import type { Machine } from "./machine.js";
import type { RowWriter } from "./row-writer.js";
import type { SwitchContext } from "./switch.js";

const [MANAGER_ADDRESS, MANAGER_PORT] = ["127.0.0.1", 6640];

export class BridgeSetup {
  /** Whether every patch port has been given its peer, so that a further change to one is a repair. */
  private joined = false;
  /** Decided once, because a listener outlives its deleted row for a moment. */
  private keepsManager: boolean | undefined;
  private readonly failOpen = { backoff: new Backoff(2000, 60_000), notBefore: 0 };

  constructor(
    private readonly context: SwitchContext,
    private readonly writer: RowWriter,
    private readonly bridges: ReadonlyMap<string, Bridge>,
  ) {}

  /** The bridges whose hidden fail-open flow the next pass will try to remove. */
  get failingOpen(): Bridge[] {
    if (performance.now() < this.failOpen.notBefore) return [];
    return [...this.bridges.values()].filter(({ bypass }) => bypass?.failOpen);
  }

  /**
   * os-vif plugs guests through tcp:127.0.0.1:6640, and no distribution makes ovsdb-server listen there. Like the Python
   * agent, we add the Manager row if our own `ovsdb_connection` is that address and nothing else provides the listener.
   */
  async addManager(machine: Machine): Promise<void> {
    const { ovsdb, bridges } = this.context.settings;
    const { view } = this.writer;
    const present = view.managers.some((target) => target.split(":", 2).join(":") === `ptcp:${MANAGER_PORT}`);
    this.keepsManager ??=
      ovsdb.connections[0] === `tcp:${MANAGER_ADDRESS}:${MANAGER_PORT}` &&
      (present || !machine.listensOn(MANAGER_PORT));
    const target = `ptcp:${MANAGER_PORT}:${MANAGER_ADDRESS}`;
    const inactivityProbeMs = bridges.controller.inactivityProbeSeconds * 1000;
    const changes = this.keepsManager && !present ? [{ kind: "add-manager", target, inactivityProbeMs } as const] : [];
    const refused = await this.writer.write("manager", writesByRow(view, changes));
    if (changes.length > refused.size) this.context.log.info("Added the Manager row through which os-vif plugs guests");
  }

  /** Makes or claims the bridges, and adds their patch ports, which have no peers yet. */
  async claimBridges(): Promise<void> {
    const [{ settings }, { writer }] = [this.context, this];
    const before = writer.view.bridges;
    await this.reopenFailedBridges();
    await this.fix("secure bridges", "the fail mode of a bridge", bridgeSteps(settings, writer.view).secure);
    await this.fix("claim bridges", "the settings of a bridge", bridgeSteps(settings, writer.view).claim);
    for (const [name, bridge] of this.bridges) {
      const [old, now] = [before.get(name), writer.view.bridges.get(name)];
      if (!old || !now) continue;
      // A first controller flushes a bridge. So do a new datapath, and a new fail mode on a bridge without a controller.
      const claimed = old.controllers.length === 0 && (now.controllers.length > 0 || now.failMode !== old.failMode);
      if (!claimed && old.datapathType === now.datapathType) continue;
      bridge.invalidate();
      // The host's own address may be on this bridge, and with it the way to the broker.
      const physical = [...settings.bridges.mappings.values()].includes(name);
      if (physical && !old.ports.has(physicalPatch(name).outer)) await bridge.installAlone([compileHostTraffic(name)]);
    }
    await this.fix("patch ports", "a patch port", missingPatchChanges(settings, writer.view));
  }

  /** Ends the standalone mode of bridges that have a controller. Their flows are in place, and this flushes none. */
  async secureBridges(): Promise<void> {
    const { close } = bridgeSteps(this.context.settings, this.writer.view);
    await this.fix("close bridges", "the fail mode of a bridge", close);
    if (close.length > 0) for (const bridge of this.bridges.values()) bridge.invalidateEntry();
  }

  /** The writes that give their peers to the patch ports of bridges that have their flows. */
  joinPatches(): Write[] {
    const { view } = this.writer;
    const inStep = (name: string): boolean => this.bridges.get(name)?.inStep === true;
    const changes = patchChanges(this.context.settings, view, inStep);
    const writes = writesByRow(view, changes, this.joined ? "a patch port" : undefined);
    this.joined = [...this.bridges.keys()].every(inStep) && (this.joined || writes.length === 0);
    return writes;
  }

  /**
   * Open vSwitch deletes its fail-open flow only when a bridge leaves the fail-open state, so the bridge is put into
   * that state. That flushes the other flows. They are installed again under the hidden one, which goes on forwarding.
   */
  private async reopenFailedBridges(): Promise<void> {
    const [failed, { view }] = [this.failingOpen, this.writer];
    const changes = failed.flatMap(({ name }): RowChange[] => {
      const row = view.bridges.get(name);
      return row?.controllers.length
        ? [{ kind: "edit-bridge", bridge: row.uuid, edit: { failMode: "standalone" } }]
        : [];
    });
    await this.writer.write("fail open", writesByRow(view, changes), { wait: true });
    if (failed.length > 0) this.failOpen.notBefore = performance.now() + this.failOpen.backoff.nextMs();
    for (const bridge of failed) bridge.invalidate();
  }

  private async fix(step: string, what: string, changes: readonly RowChange[]): Promise<void> {
    const isRepair = this.bridges.get(this.context.settings.bridges.integration)?.swapped;
    const writes = writesByRow(this.writer.view, changes, isRepair ? what : undefined);
    const refused = await this.writer.write(step, writes, { wait: true });
    if (writes.some(({ owner }) => !refused.has(owner))) this.joined = false;
  }
}

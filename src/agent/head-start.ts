// Wires a new port among the previous run's flows, while the first write still waits for the server to describe the
// other ports. It only adds flows that no other port's packets meet, and the first write replaces them with the rest.
// The port is not called ready before then.
import type { Dataplane } from "../dataplane/dataplane.js";
import type { PortWriter } from "../dataplane/port-writer.js";
import type { SwitchContext } from "../dataplane/switch.js";
import { hasDevice, isFiltered, networkKey, type PortConfig, type VlanMapping } from "../model/host.js";
import type { Resources } from "../model/resources.js";
import { liveTag } from "../model/vif.js";
import { FlowRejected } from "../ovs/openflow/errors.js";
import { flowText } from "../ovs/openflow/flow.js";
import { compileAhead } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import type { FlowSet } from "../pipeline/flow-set.js";
import { pairMacsOf } from "../pipeline/pair-macs.js";
import { Int } from "../pipeline/tables.js";
import { describePort, type LocalPort, type PortTable } from "../ports/port-table.js";
import { tagChange } from "../ports/rows.js";
import type { Manager } from "./feature.js";

/** The most ports that go ahead. More would only delay the first write, which wires them all at once. */
export const MOST_AHEAD = 32;

interface Parts {
  readonly dataplane: Dataplane;
  readonly ports: PortTable;
  readonly managers: readonly Manager[];
}

interface Candidate {
  readonly port: LocalPort;
  readonly mapping: VlanMapping;
  readonly flowSets: readonly FlowSet[];
}

const isShared = ({ owner }: FlowSet): boolean => owner.neededBy === "all";

export class HeadStart {
  private readonly desired = new Desired();
  /** The ports that may have flows or a tag from here. */
  private readonly ahead = new Map<LocalPort, VlanMapping>();
  /** The ofports that the previous run has flows for. Absent until the switch has been read. */
  private usedOfports: ReadonlySet<number> | undefined;
  /** Once this is set, no further port goes ahead. */
  private closed = false;

  constructor(
    private readonly context: SwitchContext,
    private readonly parts: Parts,
    private readonly portRows: PortWriter,
  ) {
    // The flows that were read may be gone.
    parts.dataplane.integration.watch.on("down", () => (this.closed = true));
  }

  /** For a pass that holds. Unless it `admits` new ports, this only keeps those that are ahead up to date. */
  async step(resources: Resources, admits: boolean): Promise<void> {
    if (!this.parts.dataplane.integration.watch.connected) return;
    const running = [...this.ahead].flatMap(([port, mapping]) => this.candidate(port, mapping, resources) ?? []);
    const arriving = admits && !this.closed ? await this.admit(resources) : [];
    if (this.ahead.size + arriving.length === 0) return;
    if (arriving.length > 0) await this.portRows.sealArrivalsAhead(arriving.map(({ port }) => port));
    for (const { port, mapping } of arriving) {
      this.ahead.set(port, mapping);
      this.parts.ports.send(port, { kind: "opened" });
    }

    const wired = new Map((await this.install([...running, ...arriving])).map(({ port, mapping }) => [port, mapping]));
    const left = [...this.ahead.keys()].filter((port) => !wired.has(port));
    await this.portRows.sealAhead(left.filter((port) => this.parts.ports.has(port)));
    for (const port of left) this.ahead.delete(port);
    await this.portRows.tagAhead(wired);
    for (const { port } of arriving)
      if (wired.has(port)) this.context.log.info(`${describePort(port.state)} has its flows ahead of the first sync`);
  }

  private async admit(resources: Resources): Promise<Candidate[]> {
    const { all } = this.parts.ports;
    const described = all.filter(({ state }) => !state.adopted && state.config && !state.blocker);
    const candidates = described.slice(0, MOST_AHEAD - this.ahead.size).flatMap((port) => {
      const isContested = all.some((other) => other !== port && other.state.vif.portId === port.state.vif.portId);
      const mapping = isContested ? undefined : this.mappingOf(port.state.config as PortConfig);
      return (mapping && this.candidate(port, mapping, resources)) ?? [];
    });
    if (candidates[0]) this.usedOfports ??= await this.readSwitch(candidates[0].flowSets.filter(isShared));
    // An earlier port's flows for the same ofport would let this one use that port's addresses.
    return candidates.filter(({ port }) => !this.closed && !this.usedOfports?.has(port.state.config?.ofport ?? 0));
  }

  /** A running port's row shows that the network has its flows, and under which local VLAN. */
  private mappingOf({ networkId, segment }: PortConfig): VlanMapping | undefined {
    for (const { adopted, vif } of this.parts.ports.states) {
      const localVlan = adopted && vif.row.otherConfig.net_uuid === networkId ? liveTag(vif.row) : undefined;
      if (localVlan !== undefined && !tagChange(vif, { networkId, segment, localVlan }))
        return { networkId, segment, localVlan };
    }
    return undefined;
  }

  /** A port without a filter, or with a second MAC, is found by learning, which changes the flows of its whole network. */
  private candidate(port: LocalPort, mapping: VlanMapping, resources: Resources): Candidate | undefined {
    const { dataplane, ports, managers } = this.parts;
    const { config } = port.state;
    if (!config || !ports.has(port) || !hasDevice(config) || !isFiltered(config) || config.role !== "bound") return;
    if (pairMacsOf(config).length > 0 || networkKey(config) !== networkKey(mapping)) return;
    const network = { ...mapping, ports: [config] };
    const host = { settings: this.context.settings, view: dataplane.rows.view, resources, networks: [network] };
    const parts = managers.map((manager) => manager.compileAhead?.(host, config));
    if (parts.includes(undefined)) return;
    return { port, mapping, flowSets: compileAhead(host, mapping, config).concat(...(parts as FlowSet[][])) };
  }

  /** A port's flows work only with the shared flows that they were written for. Another release may have others. */
  private async readSwitch(shared: readonly FlowSet[]): Promise<Set<number>> {
    const { name, cookie } = this.parts.dataplane.integration;
    const needed = new Desired();
    needed.update(shared);
    const texts = needed
      .bridge(name)
      .flows()
      .map((flow) => flowText(flow, cookie));
    const { ofctl } = this.context.sw;
    const [{ missing }, classifiers] = await Promise.all([
      ofctl.diff(name, texts, { ignoreCookies: true, few: true }),
      ofctl.dump(name, `table=${Int.classify.id}`),
    ]);
    this.closed ||= missing.length > 0;
    return new Set(classifiers.map(({ match }) => Number(match.get("in_port"))));
  }

  /** Returns those that have their flows. If the switch refuses one, all wait for the first write, which finds whose it is. */
  private async install(candidates: readonly Candidate[]): Promise<readonly Candidate[]> {
    const { dataplane } = this.parts;
    const own = candidates.flatMap(({ flowSets }) => flowSets.filter((set) => !isShared(set)));
    await dataplane.compile([...new Map(own.map((set) => [set.owner.name, set])).values()], this.desired);
    const bridge = this.desired.bridge(dataplane.integration.name);
    try {
      if (bridge.pending.size > 0) await dataplane.integration.replaceAlone(bridge.flows());
    } catch (error) {
      if (!(error instanceof FlowRejected) || candidates.length === 0) throw error;
      this.closed = true;
      return this.install([]);
    }
    bridge.pending.clear();
    return candidates;
  }
}

// Writes the rows of Neutron ports: their tags, report records and marks.
import type { VlanMapping } from "../model/host.js";
import type { RowChange } from "../model/switch.js";
import { DEAD_VLAN, liveTag, type Vif } from "../model/vif.js";
import type { Write } from "../pipeline/contribution.js";
import { isTagged, sealChange, tagChange, markChange, markWithdrawal, recordChange } from "../ports/rows.js";
import { openingChanges } from "../ports/rows.js";
import type { LocalPort, PortTable } from "../ports/port-table.js";
import type { PortState } from "../ports/state.js";
import { timeStamp } from "../util/clock.js";
import type { RowWriter } from "./row-writer.js";

function ownerOf({ vif }: PortState): string {
  return `port/${vif.portId ?? vif.row.name}/${vif.interface.ofport ?? "-"}`;
}

function writesOf(ports: readonly LocalPort[], changeOf: (port: PortState) => RowChange | undefined): Write[] {
  return ports.flatMap(({ state }) => {
    const change = changeOf(state);
    return change ? { owner: ownerOf(state), changes: [change] } : [];
  });
}

/** A device on the dead VLAN that the switch is about to open. Sealing it now would only delay that. */
function isOpening({ row, interface: { ofport, error } }: Vif): boolean {
  return row.tag === DEAD_VLAN && ofport === undefined && error === undefined;
}

function hasAlteredTag({ vif, mapping, committed }: PortState): boolean {
  return (
    committed !== undefined && committed.localVlan === mapping?.localVlan && !isTagged(vif.row, committed.localVlan)
  );
}

/** Between its flows and its tag, a new port floods to the dead VLAN. If it is alone there, that saves a write. */
function needsNoSeal(arriving: readonly LocalPort[], unwired: readonly LocalPort[]): boolean {
  return unwired.length === 0 && arriving.length === 1 && arriving[0]?.state.vif.row.tag === DEAD_VLAN;
}

export class PortWriter {
  constructor(
    private readonly writer: RowWriter,
    private readonly table: PortTable,
  ) {}

  async withdrawMarks(ports: readonly LocalPort[]): Promise<void> {
    await this.writer.write("withdraw marks", writesOf(ports, markWithdrawal));
  }

  /** Takes each port that is not wired out of NORMAL's floods. */
  async seal(ports: readonly LocalPort[], isToBeWired: (port: PortState) => boolean): Promise<void> {
    const unwired = ports.filter(({ state }) => !isToBeWired(state) && !isOpening(state.vif));
    const arriving = ports.filter(
      ({ state }) => isToBeWired(state) && !state.adopted && liveTag(state.vif.row) === undefined,
    );
    const writes = writesOf(needsNoSeal(arriving, unwired) ? [] : [...unwired, ...arriving], ({ vif }) =>
      sealChange(vif),
    );
    await this.writer.write("seal ports", writes, { wait: arriving.length > 0 });
  }

  /**
   * Tags the `wired` ports, and returns those that then have their tags. A port's report record goes with its tag,
   * because a tag without a record is taken for a port that another agent has reported. The patch ports and br-int's
   * checksum share the transaction, which saves each new port two round trips.
   */
  async tag(
    ports: readonly LocalPort[],
    wired: readonly LocalPort[],
    also: { readonly patches: readonly Write[]; readonly checksum: readonly Write[] },
  ): Promise<LocalPort[]> {
    const tags = new Map(
      wired.map((port) => [port, port.state.mapping && tagChange(port.state.vif, port.state.mapping)]),
    );
    const writes = ports.map((port): Write => {
      const [{ state }, tag] = [port, tags.get(port)];
      const repairs = tag && hasAlteredTag(state) ? `the tag of ${state.vif.row.name}` : undefined;
      return { owner: ownerOf(state), changes: [tag, recordChange(state)], repairs };
    });
    const wait = also.patches.length > 0 || [...tags.values()].some((tag) => tag !== undefined);
    const refused = await this.writer.write("open ports", [...writes, ...also.patches, ...also.checksum], { wait });
    return wired.filter((port) => refused.size === 0 || !refused.has(ownerOf(port.state)) || !tags.get(port));
  }

  /** For ports that are about to get their flows before the first write. */
  async sealArrivalsAhead(arriving: readonly LocalPort[]): Promise<void> {
    const unwired = this.table.all.filter(
      (port) => liveTag(port.state.vif.row) === undefined && !arriving.includes(port),
    );
    if (!needsNoSeal(arriving, unwired)) await this.sealAhead(arriving);
  }

  async sealAhead(ports: readonly LocalPort[]): Promise<void> {
    const writes = writesOf(ports, ({ vif }) => sealChange(vif));
    await this.writer.write("seal ports", writes, { wait: true });
  }

  async tagAhead(ports: ReadonlyMap<LocalPort, VlanMapping>): Promise<void> {
    const writes = Array.from(ports, ([{ state }, to]) => ({
      owner: ownerOf(state),
      changes: openingChanges(state, to),
    }));
    await this.writer.write("open ports", writes);
  }

  async mark(ports: readonly LocalPort[]): Promise<void> {
    const now = timeStamp();
    const due = ports.flatMap((port) => {
      const change = markChange(port.state, now);
      return change ? { port, owner: ownerOf(port.state), changes: [change], installed: port.state.effective } : [];
    });
    const refused = await this.writer.write("mark ports", due);
    for (const { port, owner, installed } of due)
      this.table.send(port, { kind: "marked", installed, written: !refused.has(owner) });
  }
}

// The broker may lie behind a physical bridge that has lost its flows. An agent that is holding opens that way, and no
// other: it writes no drop flow, and lets no guest's frame cross untranslated.
import type { BridgeRow } from "../model/switch.js";
import { OFPORT_LOCAL } from "../model/vif.js";
import { NORMAL } from "../ovs/openflow/actions.js";
import type { DumpedFlow } from "../ovs/openflow/dump.js";
import { flowsFor, type Flow, type Table } from "../ovs/openflow/flow.js";
import { physicalPatch } from "../pipeline/patches.js";
import { compileHostTraffic } from "../pipeline/physical.js";
import { Phys } from "../pipeline/tables.js";
import type { Dataplane } from "./dataplane.js";
import type { SwitchContext } from "./switch.js";

/** The table in which the host's own frames meet no flow, if there is one. */
function tableThatMisses(flows: readonly DumpedFlow[]): Table | undefined {
  const catchAlls = flows.filter(({ match }) => match.size === 0);
  const inTable = ({ id }: Table): DumpedFlow[] => catchAlls.filter(({ table }) => table === id);
  if (inTable(Phys.entry).length === 0) return Phys.entry;
  // With distributed routing they are switched in a later table.
  const onward = new RegExp(`^(resubmit\\(,|goto_table:)${Phys.notLearned.id}\\)?$`);
  const goesOn = inTable(Phys.entry).some(({ actions }) => onward.test(actions));
  return goesOn && inTable(Phys.notLearned).length === 0 ? Phys.notLearned : undefined;
}

/** NORMAL for each port but the patch port from br-int. Its frames go on meeting no flow, and so are dropped. */
function flowsByPort({ name, ports }: BridgeRow, present: readonly DumpedFlow[]): Flow[] {
  const table = tableThatMisses(present);
  if (table === undefined) return [];
  const byPortAlone = present.filter((flow) => flow.table === table.id && flow.match.size === 1);
  const open = new Set(byPortAlone.map(({ match }) => match.get("in_port")));
  const isOpen = (ofport: number): boolean => open.has(ofport === OFPORT_LOCAL ? "LOCAL" : String(ofport));
  const flow = flowsFor(name, compileHostTraffic(name).purpose);
  return [...ports.values()]
    .flatMap((port) => (port.name === physicalPatch(name).outer ? [] : port.interfaces))
    .flatMap(({ ofport }) =>
      ofport === undefined || isOpen(ofport) ? [] : flow(table, 0, { in_port: ofport }, [NORMAL]),
    );
}

export async function openHostTraffic(
  { settings, log, sw }: SwitchContext,
  { bridges, rows: { view } }: Dataplane,
  brokerFails: boolean,
): Promise<void> {
  const { integration, mappings } = settings.bridges;
  /** Absent unless a frame that meets no flow is dropped. */
  const countFlows = async (name: string): Promise<number | undefined> => {
    const watch = bridges.get(name)?.watch;
    return view.bridges.get(name)?.failMode === "secure" && watch?.connected ? watch.count() : undefined;
  };
  const missingOn = async (row: BridgeRow): Promise<Flow[]> => {
    const count = await countFlows(row.name);
    // Reading the flows costs a process, which an ordinary start can do without.
    if (count === undefined || (count > 0 && !brokerFails)) return [];
    const joined = view.bridges.get(integration)?.ports.has(physicalPatch(row.name).inner);
    const inside = joined ? await countFlows(integration) : 0;
    if (inside === 0 && count === 0) return [compileHostTraffic(row.name)];
    // A br-int with the one flow of a new bridge would give the physical network's VLANs to the guests as they are.
    if (!joined || inside === undefined || inside === 1) return [];
    return flowsByPort(row, count > 0 ? await sw.ofctl.dump(row.name) : []);
  };
  for (const name of mappings.values()) {
    const row = view.bridges.get(name);
    const missing = row ? await missingOn(row) : [];
    if (missing.length === 0) continue;
    await bridges.get(name)?.installAlone(missing);
    log.info(`${name} had no flow for the host's own traffic, and now switches it`);
  }
}

// The userspace datapath has a conntrack of its own, which at a take-over knows no connection. It would drop the answer
// to a question that a guest asked just before. So for a moment the switch only learns the connections, and leaves the
// verdict on whatever its rules refuse to the Python agent's chains, which are still in force.
import type { Context } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { PortConfig } from "../../model/host.js";
import type { Family, Uuid } from "../../model/values.js";
import { CT_CLEAR, resubmit } from "../../ovs/openflow/actions.js";
import { flowsFor, ipMatch, type Flow } from "../../ovs/openflow/flow.js";
import { flowSet, portOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Int, Reg } from "../../pipeline/tables.js";
import { pause } from "../../util/backoff.js";
import type { Ruleset } from "./iptables.js";
import { chainInForce } from "./rules.js";

const OVERLAP_MS = 1000;

/** Such a packet is not committed, or its connection would be recorded backwards. */
function compileOverlap(bridge: string, ofport: number, families: readonly Family[]): Flow[] {
  const flow = flowsFor(bridge, "leave the verdict to iptables, while conntrack learns the connections");
  return families.flatMap((family) => {
    const match = { [Reg.port]: ofport, ...ipMatch(family) };
    return [
      flow(Int.egressVerdict, 2, match, [CT_CLEAR, resubmit(Int.forward)]),
      flow(Int.ingressVerdict, 2, match, [CT_CLEAR, resubmit(Int.deliver)]),
    ];
  });
}

export class Overlap {
  /** By port, the IP versions that iptables filters. A crash may have left one bypassed and the other not. */
  private readonly ports = new Map<Uuid, Family[]>();
  private readonly task: ServerTask;

  constructor(private readonly context: Context) {
    this.task = context.hostTask("wait for conntrack to learn the connections", () => this.run());
  }

  get lasts(): boolean {
    return this.ports.size > 0;
  }

  begin(portIds: Iterable<Uuid>, rulesets: readonly Ruleset[]): void {
    const { settings, dryRun } = this.context;
    if (settings.bridges.datapathType === "system" || dryRun) return;
    for (const id of portIds) {
      const families = new Set(rulesets.flatMap(({ tables, family }) => (chainInForce(tables, id) ? family : [])));
      if (families.size > 0) this.ports.set(id, [...families]);
    }
  }

  flowSets(ports: readonly PortConfig[]): FlowSet[] {
    const bridge = this.context.settings.bridges.integration;
    return ports.flatMap((port) => {
      const families = port.protection === "stateful" ? this.ports.get(port.portId) : undefined;
      return families ? flowSet(portOwner(port, "/overlap"), compileOverlap, bridge, port.ofport, families) : [];
    });
  }

  wake(): void {
    this.task.wake();
  }

  private async run(): Promise<void> {
    const { flowsInForce, revalidated, wake } = this.context;
    if (!this.lasts || !flowsInForce()) return;
    await revalidated();
    await pause(OVERLAP_MS);
    this.ports.clear();
    wake();
  }
}

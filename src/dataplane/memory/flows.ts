// One bridge's flow tables in memory. They understand flows only as the agent writes them.
import { parseFlow, placeOf, type DumpedFlow } from "../../ovs/openflow/dump.js";
import { FlowRejected } from "../../ovs/openflow/errors.js";
import type { FlowEvent } from "../../ovs/openflow/messages.js";

/** The switch prints a single address without its length, and the agent reads such addresses back. */
export function readFlow(text: string): DumpedFlow {
  const flow = parseFlow(text.replace(/\/32\b/g, ""));
  if (flow === undefined) throw new FlowRejected(`bad flow: ${text}`);
  return { ...flow, text };
}

export function placeOfKey(key: string): string {
  return placeOf(readFlow(`${key},actions=drop`));
}

export function meterOf(text: string): number | undefined {
  const [, id] = /\bmeter:(\d+)/.exec(text) ?? [];
  return id === undefined ? undefined : Number(id);
}

/** `cookie=VALUE/MASK`, and then the fields that a flow must match or the port that it must output to. */
function selector(filter: string): (flow: DumpedFlow) => boolean {
  const [, cookie = "0", mask = "0", rest = ""] = /^cookie=(\w+)\/([\w-]+),?(.*)/.exec(filter) ?? [];
  const [wanted, bits, fields] = [BigInt(cookie), BigInt(mask), [...readFlow(`${rest},actions=drop`).match]];
  const has = (flow: DumpedFlow, name: string, value: string): boolean =>
    name === "out_port" ? flow.actions.split(",").includes(`output:${value}`) : flow.match.get(name) === value;
  return (flow) => (flow.cookie & bits) === wanted && fields.every(([name, value]) => has(flow, name, value));
}

export class FlowTables {
  /** By `placeOf`. */
  readonly flows = new Map<string, DumpedFlow>();

  constructor(private readonly report: (event: FlowEvent) => void) {}

  add(flow: DumpedFlow): void {
    this.flows.set(placeOf(flow), flow);
    this.report({ event: "added", cookie: flow.cookie, table: flow.table });
  }

  /** One line of a bundle. */
  apply(line: string): void {
    const [command = ""] = line.split(" ", 1);
    const rest = line.slice(command.length + 1);
    if (command === "add") this.add(readFlow(rest));
    else if (command === "delete_strict") this.delete(placeOfKey(rest));
    else this.deleteAll(selector(rest));
  }

  deleteAll(selects: (flow: DumpedFlow) => boolean = () => true): void {
    for (const [place, flow] of this.flows) if (selects(flow)) this.delete(place);
  }

  /** The start of `ofproto/trace` for a packet that only the flows without a match take. */
  traceEntry(): string {
    const flows = [...this.flows.values()].filter(({ table, match }) => table === 0 && match.size === 0);
    const [first] = flows.sort((a, b) => b.priority - a.priority);
    if (first === undefined) return " 0. No match.\n    drop\n";
    return ` 0. priority ${first.priority}, cookie 0x${first.cookie.toString(16)}\n    ${first.actions}\n`;
  }

  private delete(place: string): void {
    const flow = this.flows.get(place);
    if (flow && this.flows.delete(place)) this.report({ event: "deleted", cookie: flow.cookie, table: flow.table });
  }
}

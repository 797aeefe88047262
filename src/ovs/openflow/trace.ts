// Reads what `ofproto/trace` and `dpif/show` print.
import { parseFlow, type DumpedFlow } from "./dump.js";

export interface Step extends Pick<DumpedFlow, "table" | "priority" | "match" | "cookie"> {
  readonly bridge: string;
  readonly actions: string[];
  readonly notes: string[];
}

interface Delivery {
  /** The datapath's number for it. */
  readonly port: number;
  /** The frame's outer tag there, or 0. */
  readonly vlan: number;
}

export interface TraceText {
  /** The flows that matched, in order. A table with no match is left out. */
  readonly steps: readonly Step[];
  /** The OpenFlow ports that an `output` action has sent the packet into a tunnel through. */
  readonly tunnels: readonly { readonly bridge: string; readonly ofport: number }[];
  readonly deliveries: readonly Delivery[];
}

const BRIDGE = /^ *bridge\("(.*)"\)$/;
const MATCHED = /^ *(\d+)\. (?:(.*), )?priority (\d+)(?:, cookie (0x[0-9a-f]+))?$/;
const TABLE = /^ *\d+\. /;

/** The bare numbers of a list of datapath actions, also inside `clone`. `vlans` is outermost first. */
function outputsOf(actions: string, vlans: readonly number[]): Delivery[] {
  const inside: { name: string; vlans: readonly number[] }[] = [];
  const deliveries: Delivery[] = [];
  for (const [, word = "", end] of actions.matchAll(/([^(),]*)([(),]|$)/g)) {
    if (end === "(") inside.push({ name: word, vlans });
    else if (word === "pop_vlan") vlans = vlans.slice(1);
    else if (word.startsWith("vid=") && inside.at(-1)?.name === "push_vlan") vlans = [Number(word.slice(4)), ...vlans];
    else if (/^\d+$/.test(word) && inside.every(({ name }) => name === "clone"))
      deliveries.push({ port: Number(word), vlan: vlans[0] ?? 0 });
    const left = end === ")" ? inside.pop() : undefined;
    if (left?.name === "clone") vlans = left.vlans;
  }
  return deliveries;
}

/** A bridge, or a look-up in one of its tables, whose actions stand in one column. */
interface Frame {
  readonly bridge: string;
  readonly isTable: boolean;
  readonly step?: Step;
  column?: number;
}

function stepOf(bridge: string, line: string): Step | undefined {
  const [, table, match = "", priority = "", cookie = "0"] = MATCHED.exec(line) ?? [];
  const flow = table && parseFlow(`cookie=${cookie},table=${table},priority=${priority},${match} actions=`);
  return flow ? { ...flow, bridge, actions: [], notes: [] } : undefined;
}

/** What a resubmit or a patch port leads to is printed among a flow's actions. Only the indent tells whose is which. */
function ownerOf(open: Frame[], line: string): Step | undefined {
  const column = Math.floor(line.search(/\S/) / 4);
  const top = open.at(-1);
  if (!top?.isTable) return undefined;
  top.column ??= column;
  while (open.length > 0 && (open.at(-1)?.column ?? Infinity) > column) open.pop();
  return open.at(-1)?.step;
}

export function parseTrace(text: string): TraceText {
  const steps: Step[] = [];
  const tunnels: { bridge: string; ofport: number }[] = [];
  const deliveries: Delivery[] = [];
  let vlans: number[] = [];
  const open: Frame[] = [];
  for (const line of text.split("\n").filter((line) => !/^[ =-]*$/.test(line))) {
    const [, bridge] = BRIDGE.exec(line) ?? [];
    const outer = open.at(-1);
    if (bridge !== undefined) open.push({ bridge, isTable: false });
    else if (outer && TABLE.test(line)) {
      const step = stepOf(outer.bridge, line);
      if (step) steps.push(step);
      open.push({ bridge: outer.bridge, isTable: true, step });
    } else if (line.startsWith(" ")) {
      const step = ownerOf(open, line);
      const [, note] = /^ *(?:->|>>+) (.*)/.exec(line) ?? [];
      const [, ofport] = /^output:(\d+)$/.exec(step?.actions.at(-1) ?? "") ?? [];
      if (note !== undefined) step?.notes.push(note);
      // The empty list of actions inside a ct() is printed as a drop.
      else if (line.trim() !== "drop" || step?.actions.length === 0) step?.actions.push(line.trim());
      if (step && ofport && /^output to \w+ tunnel/.test(note ?? ""))
        tunnels.push({ bridge: step.bridge, ofport: Number(ofport) });
    } else {
      open.length = 0;
      if (line.startsWith("Flow: ")) vlans = Array.from(line.matchAll(/\bdl_vlan=(\d+)/g), ([, vid]) => Number(vid));
      deliveries.push(...outputsOf(/^Datapath actions: (.*)/.exec(line)?.[1] ?? "", vlans));
    }
  }
  return { steps, tunnels, deliveries };
}

export interface DatapathPort {
  readonly bridge: string;
  readonly name: string;
  readonly number: number;
}

export function parseDatapathPorts(text: string): DatapathPort[] {
  let bridge = "";
  return text.split("\n").flatMap((line) => {
    bridge = /^\s+(\S+):$/.exec(line)?.[1] ?? bridge;
    const [, name, number] = /^\s+(.+?) \d+\/(\d+):/.exec(line) ?? [];
    return name === undefined ? [] : { bridge, name, number: Number(number) };
  });
}

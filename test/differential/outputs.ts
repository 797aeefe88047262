/** Where a packet ends up, in words that are the same on both hosts. */

/** Sorted. Each is a device or "tunnel KEY", then what is special about the frame there, such as "vlan=7". */
export type Outputs = readonly string[];

export interface Header {
  vlans: readonly number[];
  dscp?: number;
  source: string;
  destination: string;
}

/** Names only the MACs that are not as they were sent. */
export function describeOutput(place: string, { vlans, dscp, source, destination }: Header, sentWith: Header): string {
  return [
    place,
    ...vlans.map((vlan) => `vlan=${vlan}`),
    ...(dscp ? [`dscp=${dscp}`] : []),
    ...(source === sentWith.source ? [] : [`src=${source}`]),
    ...(destination === sentWith.destination ? [] : [`dst=${destination}`]),
  ].join(" ");
}

/** Among them is a table miss that goes to the controller, as it does while an OpenFlow 1.0 client is connected. */
const INERT = /^(\d+|drop|ct_clear|(ct|recirc|tnl_pop|set\(arp)\(.*|userspace\(.*,controller\(.*)$/;
/** The copy of a dropped packet that holdfast sends itself. */
const SAMPLE = /^(sample\(sample=100\.0%,actions|clone)\(meter\(\d+\),userspace\([^()]*controller\([^()]*\)+$/;

function splitActions(text: string): string[] {
  const actions = [""];
  let depth = 0;
  for (const character of text) {
    depth += character === "(" ? 1 : character === ")" ? -1 : 0;
    if (character === "," && depth === 0) actions.push("");
    else actions[actions.length - 1] += character;
  }
  return actions;
}

/** Follows the datapath actions of every pass of a trace. `devices` names the datapath ports that count. */
export function readTrace(trace: string, sentWith: Header, devices: ReadonlyMap<string, string>): Outputs {
  const passes = Array.from(trace.matchAll(/^Datapath actions: (.*)$/gm), ([, actions]) => actions!);
  if (passes.length === 0 || trace.includes("Translation failed")) throw new Error(`A trace went wrong:\n${trace}`);
  const outputs: string[] = [];
  const follow = (actions: string, header: Header): void => {
    for (const action of splitActions(actions)) {
      const number = (pattern: RegExp): number => Number(pattern.exec(action)![1]);
      if (SAMPLE.test(action)) continue;
      if (devices.has(action)) outputs.push(describeOutput(devices.get(action)!, header, sentWith));
      else if (action.startsWith("clone(")) follow(action.slice(6, -1), { ...header });
      else if (action.startsWith("push_vlan(")) header.vlans = [number(/vid=(\d+)/), ...header.vlans];
      else if (action === "pop_vlan") header.vlans = header.vlans.slice(1);
      else if (action.startsWith("tnl_push("))
        outputs.push(describeOutput(`tunnel ${number(/vni=(\w+)/)}`, header, sentWith));
      else if (/^set\(ipv.*\b(tos|tclass)=/.test(action)) header.dscp = number(/(?:tos|tclass)=(\w+)/) >> 2;
      else if (action.startsWith("set(eth(")) {
        header.source = /src=([\w:]+)/.exec(action)?.[1] ?? header.source;
        header.destination = /dst=([\w:]+)/.exec(action)?.[1] ?? header.destination;
      } else if (!INERT.test(action)) throw new Error(`Unknown action ${action}`);
    }
  };
  follow(passes.join(","), { ...sentWith });
  return outputs.sort();
}

// Reads flows as ovs-ofctl prints them.

export interface DumpedFlow {
  readonly table: number;
  readonly priority: number;
  readonly cookie: bigint;
  readonly hardTimeout?: number;
  readonly idleTimeout?: number;
  /** A bare word, such as `arp`, maps to "". */
  readonly match: ReadonlyMap<string, string>;
  readonly actions: string;
  /** The whole flow, as `add` takes it. */
  readonly text: string;
}

const DEFAULT_PRIORITY = 32768;
const ACTIONS = /(?:^|[ ,])actions=/;
/** A value such as that of `packet_type=(1,0x800)` has a comma of its own. */
const FIELD = /([^ ,=]+)(?:=(\([^ ()]*\)|[^ ,]*))?/g;
const LIMITS = new Map([
  ["table", 254],
  ["priority", 0xffff],
  ["hard_timeout", 0xffff],
  ["idle_timeout", 0xffff],
]);
const NOT_MATCHES = new Set([
  ...["duration", "n_packets", "n_bytes", "idle_age", "hard_age", "importance"],
  ...["send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts"],
]);

/** One line of `dump-flows`, or undefined if it is no flow. */
export function parseFlow(line: string): DumpedFlow | undefined {
  const text = line.trim();
  const split = ACTIONS.exec(text);
  if (!split) return undefined;
  const match = new Map<string, string>();
  const numbers: Partial<Record<string, number>> = {};
  let cookie = 0n;
  for (const [, name = "", value = ""] of text.slice(0, split.index).matchAll(FIELD)) {
    const limit = LIMITS.get(name);
    if (limit !== undefined) {
      if (!/^\d+$/.test(value) || Number(value) > limit) return undefined;
      numbers[name] = Number(value);
    } else if (name === "cookie") {
      if (!/^(0|0x[0-9a-f]{1,16})$/.test(value)) return undefined;
      cookie = BigInt(value);
    } else if (!NOT_MATCHES.has(name)) {
      match.set(name, value);
    }
  }
  return {
    table: numbers.table ?? 0,
    priority: numbers.priority ?? DEFAULT_PRIORITY,
    cookie,
    ...(numbers.hard_timeout ? { hardTimeout: numbers.hard_timeout } : {}),
    ...(numbers.idle_timeout ? { idleTimeout: numbers.idle_timeout } : {}),
    match,
    actions: text.slice(split.index + split[0].length),
    text,
  };
}

/** The table and the priority of a flow's text, without the cost of parsing it. */
export function rankOf(text: string): string {
  const head = text.slice(0, text.indexOf("actions="));
  const [, table = 0] = /\btable=(\d+)/.exec(head) ?? [];
  const [, priority = DEFAULT_PRIORITY] = /\bpriority=(\d+)/.exec(head) ?? [];
  return `${table},${priority}`;
}

/** One line of `parse-flows`, which has its own words for what stands around the match. */
export function parseFlowMod(line: string): DumpedFlow | undefined {
  const [, head, actions] = /^OFPT_FLOW_MOD .*?: ADD(.*?) (actions=.*)$/.exec(line) ?? [];
  if (head === undefined || actions === undefined) return undefined;
  const fields = head.replace(/ (table|cookie|importance):/g, " $1=").replace(/ (idle|hard):/g, " $1_timeout=");
  return parseFlow(`${fields} ${actions}`);
}

type Place = Pick<DumpedFlow, "table" | "priority" | "match">;

export function fieldsOf({ match }: Place): string[] {
  return [...match].map(([name, value]) => (value === "" ? name : `${name}=${value}`));
}

/** Two flows in the same place replace each other. */
export function placeOf(flow: Place): string {
  return [`table=${flow.table}`, `priority=${flow.priority}`, ...fieldsOf(flow).sort()].join();
}

export function vlanOf({ match }: DumpedFlow): number | undefined {
  const vlan = Number(match.get("dl_vlan"));
  return Number.isInteger(vlan) ? vlan : undefined;
}

// Flows that take packets away from holdfast's pipeline, although every flow of that pipeline is in place.
import type { DumpedFlow } from "../ovs/openflow/dump.js";
import { cookieText, type Flow } from "../ovs/openflow/flow.js";
import { Int, Tun } from "../pipeline/tables.js";
import type { Switch } from "./switch.js";

/** A bridge on which an ordinary packet does not enter the pipeline at all. */
export interface Bypass {
  readonly reason: string;
  /** The flow is the one that Open vSwitch adds to a bridge in standalone mode that has lost its controller. */
  readonly failOpen: boolean;
}

const FAIL_OPEN_PRIORITY = 0xf0f0f0;
/** OpenFlow has no higher priority, and neither shows nor deletes the flows above it. */
const HIGHEST_PRIORITY = 0xffff;
/** The addresses are from the ranges that are reserved for documentation. */
const PACKET = "udp,dl_src=00:00:5e:00:53:01,dl_dst=00:00:5e:00:53:02,nw_src=192.0.2.1,nw_dst=192.0.2.2";
const FIRST_FLOW = /^ *0\. (?:(.*), )?priority (\d+)(?:, cookie (0x[0-9a-f]+))?\n *(.*)/m;

/** Asks the switch which flow a packet meets first. A trace sees hidden flows too, and sends nothing. */
export async function findBypass(
  vswitchd: Switch["vswitchd"],
  bridge: string,
  ownCookie: bigint,
  /** Where the guests' packets come in, if that is one port. */
  inPort: number | undefined,
): Promise<Bypass | undefined> {
  const packet = inPort === undefined ? PACKET : `in_port=${inPort},${PACKET}`;
  const [, match, priority, cookie = "0", action = ""] =
    FIRST_FLOW.exec(await vswitchd.call("ofproto/trace", bridge, packet)) ?? [];
  if (BigInt(cookie) === ownCookie) return undefined;
  if (priority === undefined) return { reason: `packets meet no flow on ${bridge}`, failOpen: false };
  const failOpen = Number(priority) === FAIL_OPEN_PRIORITY;
  const hidden = Number(priority) > HIGHEST_PRIORITY;
  const what = failOpen ? "Open vSwitch's hidden fail-open flow" : hidden ? "a hidden flow" : "a foreign flow";
  const fields = [`cookie=${cookieText(BigInt(cookie))}`, "table=0", `priority=${priority}`, ...(match ? [match] : [])];
  return {
    reason: `${what} keeps packets from holdfast's flows on ${bridge}: ${fields.join()} actions=${action}`,
    failOpen,
  };
}

/** Whether packets visit this table of br-int even when holdfast has no flow in it. */
export function isSideTable(table: number): boolean {
  return table >= Int.classify.id && Object.values(Int).some(({ id }) => id === table);
}

/**
 * The foreign flows that some packet can meet: those in a table of the pipeline, unless a flow of ours above them
 * matches every packet.
 */
export function findOverriding(
  foreign: readonly DumpedFlow[],
  own: readonly Flow[],
  role: "integration" | "tunnel" | "physical",
): DumpedFlow[] {
  if (foreign.length === 0) return [];
  const floors = new Map<number, number>();
  for (const { table, key } of own) {
    const catchAll = Number(/^table=\d+,priority=(\d+)$/.exec(key)?.[1] ?? 0);
    if (table !== Int.canary) floors.set(table.id, Math.max(floors.get(table.id) ?? 0, catchAll));
  }
  return foreign.filter(({ table, priority, hardTimeout, match }) => {
    // The datapath's cache can teach br-tun one last MAC under the cookie of the agent that we took over from.
    if (role === "tunnel" && table === Tun.unicast.id && hardTimeout) return false;
    if (role === "physical" && match.get("in_port") === "LOCAL") return false;
    return priority >= (floors.get(table) ?? (role === "integration" && isSideTable(table) ? 0 : Infinity));
  });
}

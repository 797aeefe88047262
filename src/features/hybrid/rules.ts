// The iptables rules that let guests cross their Linux bridges unfiltered, as scripts for iptables-restore. It is pure.
// Every rule is spelled as iptables-save prints it, so that the two can be compared.
import type { Uuid } from "../../model/values.js";
import { deviceName } from "./ports.js";
import { parseZone } from "./zones.js";

/** By table and chain, the rules without their `-A CHAIN`. */
export type Tables = ReadonlyMap<string, Chains>;
type Chains = ReadonlyMap<string, readonly string[]>;

/** By port id, the zone in which its Linux bridge tracks connections. Null for none, as a stateless group has. */
export type Tracking = ReadonlyMap<Uuid, number | null>;

/** The Python agent's chains. When it returns, it removes from them whatever it has not written. */
const PREFIX = "neutron-openvswi-";
const [FORWARD, PREROUTING] = [`${PREFIX}FORWARD`, `${PREFIX}PREROUTING`];
/** Shared with Neutron's other agents. */
const TOP = "neutron-filter-top";

const COMMENT = "-m comment --comment holdfast";
const ACCEPT_BRIDGED = `-i qbr+ -m physdev --physdev-is-bridged ${COMMENT} -j ACCEPT`;
/** Keeps guests from the host's own NAT rules, such as Docker's. */
const SKIP_NAT = `-i qbr+ ${COMMENT} -j ACCEPT`;
const UNTRACKED = `-i qbr+ ${COMMENT} -j CT --notrack`;

const isOurs = (rule: string): boolean => rule.includes(COMMENT);
const rulesOf = (tables: Tables, table: string, chain: string): readonly string[] =>
  tables.get(table)?.get(chain) ?? [];

export function hasOldChains(tables: Tables): boolean {
  return [...tables.values()].some((chains) => [...chains.keys()].some((name) => name.startsWith(PREFIX)));
}

export function concernsNeutron(tables: Tables): boolean {
  return hasOldChains(tables) || rulesOf(tables, "filter", "FORWARD").some(isOurs);
}

/** The name of a chain of the Python agent's that still judges this port's packets. */
export function chainInForce(tables: Tables, portId: Uuid): string | undefined {
  const chain = `${PREFIX}i${portId.slice(0, 10)}`;
  return tables.get("filter")?.has(chain) && rulesOf(tables, "filter", FORWARD)[0] !== ACCEPT_BRIDGED
    ? chain
    : undefined;
}

/** By qvb device, the zone that the raw table gives it. */
export function zonesIn(tables: Tables): [device: string, zone: number][] {
  return rulesOf(tables, "raw", PREROUTING).flatMap((rule): [string, number][] => {
    const [, device, text] = /--physdev-in (qvb\S+) .*-j CT --zone (\d+)/.exec(rule) ?? [];
    const zone = parseZone(text);
    return device && zone ? [[device, zone]] : [];
  });
}

function trackingRules(tracking: Tracking): string[] {
  return [...tracking].flatMap(([portId, zone]) => {
    // The Python agent looks a port's zone up under these characters of its id, although it writes it under the first
    // eleven. A rule for this device, which does not exist, lets it find the zone and so keep the connections.
    const handBack = zone === null ? [] : [deviceName("qvb", portId.slice(3))];
    const target = zone === null ? "--notrack" : `--zone ${zone}`;
    const devices = [deviceName("qvb", portId), deviceName("tap", portId), ...handBack];
    return devices.map((device) => `-m physdev --physdev-in ${device} -j CT ${target}`);
  });
}

function section(table: string, lines: readonly string[]): string {
  return lines.length > 0 ? [`*${table}`, ...lines, "COMMIT\n"].join("\n") : "";
}

/** Declaring a chain makes it, or empties it. */
const declare = (chain: string): string => `:${chain} - [0:0]`;

function refill(tracking: Tracking): string[] {
  return [declare(PREROUTING), ...trackingRules(tracking).map((rule) => `-A ${PREROUTING} ${rule}`)];
}

/** Needs no reading of the tables, once `bypassScript` has made the chain. */
export function trackingScript(tracking: Tracking): string {
  return section("raw", refill(tracking));
}

function withoutOurs(tables: Tables, table: string, chain: string): string[] {
  return rulesOf(tables, table, chain).flatMap((rule) => (isOurs(rule) ? `-D ${chain} ${rule}` : []));
}

/** For the hybrid driver. The Python agent's chains stay, behind a rule that accepts the guests' packets first. */
export function bypassScript(tables: Tables, tracking: Tracking): string {
  const enter = (table: string, builtIn: string): string[] => [
    ...(rulesOf(tables, table, builtIn).includes(`-j ${PREFIX}${builtIn}`)
      ? []
      : [`-I ${builtIn} -j ${PREFIX}${builtIn}`]),
    ...withoutOurs(tables, table, builtIn),
  ];
  const putFirst = (table: string, chain: string, rule: string): string[] => {
    if (rulesOf(tables, table, chain)[0] === rule) return [];
    const made = tables.get(table)?.has(chain) ? withoutOurs(tables, table, chain) : [declare(chain)];
    return [...made, `-I ${chain} ${rule}`];
  };
  const [have, want] = [rulesOf(tables, "raw", PREROUTING), trackingRules(tracking)];
  const tracks = tables.get("raw")?.has(PREROUTING) && have.toSorted().join() === want.toSorted().join();
  const nat = tables.has("nat") ? [...putFirst("nat", PREROUTING, SKIP_NAT), ...enter("nat", "PREROUTING")] : [];
  return [
    section("raw", [...(tracks ? [] : refill(tracking)), ...enter("raw", "PREROUTING")]),
    section("nat", nat),
    section("filter", [...putFirst("filter", FORWARD, ACCEPT_BRIDGED), ...enter("filter", "FORWARD")]),
  ].join("");
}

function removeChains(chains: Chains = new Map()): string[] {
  const leadsToOld = (rule: string): boolean => rule.includes(`-j ${PREFIX}`);
  const top = chains.get(TOP);
  const unshared = top?.some(leadsToOld) && top.every(leadsToOld) ? [TOP] : [];
  const old = new Set([...[...chains.keys()].filter((name) => name.startsWith(PREFIX)), ...unshared]);
  const jumps = [...chains].flatMap(([chain, rules]) =>
    old.has(chain)
      ? []
      : rules.flatMap((rule) => (old.has(/-j (\S+)$/.exec(rule)?.[1] ?? "") ? `-D ${chain} ${rule}` : [])),
  );
  return [...Array.from(old, declare), ...jumps, ...Array.from(old, (chain) => `-X ${chain}`)];
}

/**
 * For the openvswitch driver. The Python agent's chains go. While a guest still has a Linux bridge, two rules keep it
 * from the host's FORWARD policy and out of the host's own conntrack zone. The filter table goes first, because the
 * old chains would drop the replies of connections that are no longer tracked.
 */
export function removalScript(tables: Tables, hasGuests: boolean): string {
  const keep = (table: string, chain: string, rule: string): string[] => {
    if (!hasGuests) return withoutOurs(tables, table, chain);
    return rulesOf(tables, table, chain).some(isOurs) ? [] : [`-I ${chain} ${rule}`];
  };
  const own: Record<string, string[]> = {
    filter: keep("filter", "FORWARD", ACCEPT_BRIDGED),
    raw: keep("raw", "PREROUTING", UNTRACKED),
    nat: [],
  };
  return Object.entries(own)
    .map(([table, lines]) => section(table, [...removeChains(tables.get(table)), ...lines]))
    .join("");
}

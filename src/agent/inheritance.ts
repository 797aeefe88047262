// What the last agent left in the switch. It may be damaged: what cannot be read is counted, and left to the sweep.
import { EMPTY_FDB, withPeers, type FdbTable, type RemotePort } from "../model/fdb.js";
import { tunnelKey } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import { parseIp, parseMac, type Ip, type Mac } from "../model/values.js";
import { isLearned } from "../openflow/actions.js";
import type { DumpedFlow } from "../openflow/ofctl.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { Int, OVERRIDE, Tun } from "../pipeline/tables.js";
import { tunnelPortsOn, type TunnelPort } from "../pipeline/tunnel-ports.js";
import { findLosses, type Loss } from "./losses.js";
import type { World } from "./world.js";

export interface Inheritance {
  /** Whose flows br-int has. */
  readonly pipeline: "holdfast" | "other" | "none";
  /** By bridge, learned flows aside. */
  readonly flowCounts: ReadonlyMap<string, number>;
  /** The local VLANs that flows still carry, whether or not a port does. */
  readonly localVlans: ReadonlySet<number>;
  /** By `tunnelKey`. */
  readonly remotes: ReadonlyMap<string, FdbTable>;
  /** Tunnel entries that lead to no tunnel port. */
  readonly damagedEntries: number;
  /** What the switch would stop doing. */
  readonly losses: readonly Loss[];
}

function vlanOf({ match }: DumpedFlow): number | undefined {
  const vlan = Number(match.get("dl_vlan"));
  return Number.isInteger(vlan) ? vlan : undefined;
}

function arpEntries(flows: readonly DumpedFlow[]): Map<string, Ip[]> {
  const addresses = new Map<string, Ip[]>();
  for (const flow of flows) {
    const ip = flow.table === Tun.arpResponder.id ? parseIp(flow.match.get("arp_tpa") ?? "") : undefined;
    const [, set, loaded] = /set_field:([\w:]+)->arp_sha|load:0x(\w+)->NXM_NX_ARP_SHA/.exec(flow.actions) ?? [];
    const mac = ip && parseMac(set ?? loaded?.padStart(12, "0") ?? "");
    const key = `${vlanOf(flow) ?? ""} ${mac ?? ""}`;
    if (mac) addresses.set(key, [...(addresses.get(key) ?? []), ip]);
  }
  return addresses;
}

/** Reads l2population's entries back from br-tun, where both agents write them alike. */
export function readRemotes(
  flows: readonly DumpedFlow[],
  tunnelPorts: readonly TunnelPort[],
): Pick<Inheritance, "remotes" | "damagedEntries"> {
  const ports = new Map(tunnelPorts.map((port) => [port.interface.ofport, port]));
  const addresses = arpEntries(flows);
  const found = new Map<string, Map<Ip, { peer: Ip; floods: boolean; entries: RemotePort[] }>>();
  let damagedEntries = 0;
  for (const flow of flows) {
    const vlan = vlanOf(flow);
    const mac: Mac | undefined = flow.table === Tun.unicast.id ? parseMac(flow.match.get("dl_dst") ?? "") : undefined;
    if (vlan === undefined || flow.hardTimeout || (flow.table !== Tun.flood.id && mac === undefined)) continue;
    const key = /(\w+)->(?:tun_id|NXM_NX_TUN_ID)|set_tunnel(?:64)?:(\w+)/.exec(flow.actions);
    const segmentationId = Number(key?.[1] ?? key?.[2]);
    for (const [, ofport] of flow.actions.matchAll(/output:(\d+)/g)) {
      const port = ports.get(Number(ofport));
      if (port === undefined || !Number.isSafeInteger(segmentationId)) {
        damagedEntries++;
        continue;
      }
      const network = tunnelKey({ type: port.type, segmentationId });
      const peers = found.get(network) ?? new Map<Ip, { peer: Ip; floods: boolean; entries: RemotePort[] }>();
      const peer = peers.get(port.peer) ?? { peer: port.peer, floods: false, entries: [] };
      found.set(network, peers.set(port.peer, peer));
      if (mac === undefined) peer.floods = true;
      else peer.entries.push(...(addresses.get(`${vlan} ${mac}`) ?? [undefined]).map((ip) => ({ mac, ip })));
    }
  }
  const remotes = new Map([...found].map(([network, peers]) => [network, withPeers(EMPTY_FDB, [...peers.values()])]));
  return { remotes, damagedEntries };
}

export async function readInheritance(
  { settings, ofctl }: Pick<World, "settings" | "ofctl">,
  view: SwitchView,
): Promise<Inheritance> {
  const { integration, tunnel } = settings.bridges;
  const read = async (bridge: string, filter?: string): Promise<DumpedFlow[]> =>
    view.bridges.has(bridge) ? ofctl.dump(bridge, filter) : [];
  const outerNames = bridgeNames(settings).filter((name) => name !== integration);
  const [census, entry, ...outer] = await Promise.all([
    view.bridges.has(integration) ? ofctl.census(integration) : new Map<bigint, number>(),
    read(integration, `table=${Int.entry.id}`),
    ...outerNames.map((name) => read(name)),
  ]);
  const count = [...census].reduce((sum, [cookie, flows]) => sum + (isLearned(cookie) ? 0 : flows), 0);
  const flowCounts = new Map([[integration, count]]);
  outer.forEach((flows, i) => flowCounts.set(outerNames[i] ?? "", flows.filter((flow) => !flow.hardTimeout).length));
  // A new bridge comes with one flow of its own.
  const programmed = count > 1;
  const pipeline = entry.some(({ priority }) => priority === OVERRIDE) ? "holdfast" : programmed ? "other" : "none";
  const table = async (id: number): Promise<DumpedFlow[]> =>
    id === Int.entry.id ? entry : read(integration, `table=${id}`);
  return {
    pipeline,
    losses: await findLosses(settings, { view, pipeline, outer: outer.flat(), table }),
    flowCounts,
    localVlans: new Set(outer.flat().flatMap((flow) => vlanOf(flow) ?? [])),
    ...readRemotes(outer[outerNames.indexOf(tunnel)] ?? [], tunnelPortsOn(view.bridges.get(tunnel))),
  };
}

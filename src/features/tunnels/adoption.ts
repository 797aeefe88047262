// Reads l2population's entries back from br-tun, where both agents write them alike.
import { parseIp, parseMac, type Ip, type Mac } from "../../model/values.js";
import { vlanOf, type DumpedFlow } from "../../ovs/openflow/dump.js";
import { Tun } from "../../pipeline/tables.js";
import { EMPTY_FDB, tunnelKey, withPeers, type Fdb, type RemotePort } from "./fdb.js";
import type { TunnelPort } from "./rows.js";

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

/** The tables are by `tunnelKey`. An entry that leads to no tunnel port is counted, and left for the swap to remove. */
export function readFdbs(
  flows: readonly DumpedFlow[],
  tunnelPorts: readonly TunnelPort[],
): { fdbs: Map<string, Fdb>; damagedEntries: number } {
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
  const fdbs = new Map([...found].map(([network, peers]) => [network, withPeers(EMPTY_FDB, [...peers.values()])]));
  return { fdbs, damagedEntries };
}

// br-tun. Its tables, priorities and matches are Neutron's, so that either agent replaces the other's flows in place.
import type { TunnelSettings } from "../../config/settings.js";
import { EMPTY_FDB, tunnelKey, type Endpoint, type TunnelPlan } from "./fdb.js";
import { isTunnel, type Host, type TunnelSegment } from "../../model/host.js";
import { TUNNEL_TYPES, type TunnelType } from "../../model/objects.js";
import { familyOf, hostCidr, type Ip, type Mac } from "../../model/values.js";
import {
  BACK_TO_SENDER,
  output,
  POP_VLAN,
  PUSH_VLAN,
  resubmit,
  set,
  setVlan,
  TURN_ARP_AROUND,
  learnFallback,
  learnSource,
  learnTunnel,
  type Action,
} from "../../ovs/openflow/actions.js";
import {
  BROADCAST,
  EtherType,
  flowsFor,
  MULTICAST,
  UNICAST,
  type Flow,
  VLAN_PRESENT,
  type Register,
} from "../../ovs/openflow/flow.js";
import { unknownSendersIn } from "../../pipeline/compile.js";
import { macQuota, attempt, compileOutcomes, KNOWN, NEW, NEW_SENDER, REST_SECONDS } from "../../pipeline/learning.js";
import { needsLearning } from "../../pipeline/switching.js";
import { flowSet, networkOwner, sharedOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { outerOfport, tunnelPatch } from "../../pipeline/patches.js";
import { Int, Location, Reg, Tun, Attempt } from "../../pipeline/tables.js";
import { tunnelPortsOn, unusedTunnelPorts } from "./rows.js";

interface TunnelLan {
  readonly bridge: string;
  readonly localVlan: number;
  readonly segment: TunnelSegment;
}

const ARP_REPLY = 2;
const SWITCHING = "switch between br-int and the tunnels";

/** What br-tun learns sends the frame, and so cannot be looked up. A second learned flow records each source. */
const FIND_TUNNEL_SENDER = resubmit(Tun.learnedSources);

function compileTunnelLearning(bridge: string, patch: number): Flow[] {
  const rest = learnFallback(Tun.learnedSources, REST_SECONDS, ["vlan"], Attempt.over, Reg.attempt);
  return compileOutcomes(bridge, Tun.learn, rest, [output(patch)]);
}

/** MAC learning on br-tun has the same quota as on br-int. */
function compileTunnelLanLearning({ bridge, localVlan }: TunnelLan, quota: number, patch: number): Flow[] {
  const learn = (limit?: number, result?: Register): Action[] => [
    // An account of its own, since the switch walks over all flows of a cookie to count those of one table.
    learnSource(Tun.learnedSources, { account: VLAN_PRESENT | localVlan, limit, result }, Reg.location),
    learnTunnel(Tun.unicast, { account: localVlan, limit }),
  ];
  const inLan = { dl_vlan: localVlan };
  return [
    flowsFor(bridge, NEW)(Tun.learn, 4, { ...inLan, ...NEW_SENDER }, attempt(Tun.learn, ...learn(quota, Reg.attempt))),
    flowsFor(bridge, KNOWN)(Tun.learn, 2, inLan, [...learn(), output(patch)]),
  ];
}

function compileEntry(bridge: string, patch: number, distributed: boolean): Flow[] {
  if (!distributed) return [flowsFor(bridge, SWITCHING)(Tun.entry, 1, { in_port: patch }, [resubmit(Tun.fromPatch)])];
  const flow = flowsFor(bridge, "look for the frames of distributed routers");
  return [
    // One above Neutron's: until it has reached the server, a returning Zed agent sends these frames past table 1.
    flow(Tun.entry, 2, { in_port: patch }, [resubmit(Tun.distributed)]),
    flow(Tun.distributed, 0, {}, [resubmit(Tun.fromPatch)]),
    flow(Tun.notLearned, 0, {}, [resubmit(Tun.learn)]),
  ];
}

function compileBridge(bridge: string, patch: number, { arpResponder }: TunnelSettings, distributed: boolean): Flow[] {
  const flow = flowsFor(bridge, SWITCHING);
  const drop = flowsFor(bridge, "drop what is for no network or peer of this host");
  const responder = [
    flow(Tun.fromPatch, 1, { dl_type: EtherType.arp, dl_dst: BROADCAST }, [resubmit(Tun.arpResponder)]),
    flow(Tun.arpResponder, 0, {}, [resubmit(Tun.flood)]),
  ];
  return [
    ...compileEntry(bridge, patch, distributed),
    flow(Tun.fromPatch, 0, { dl_dst: UNICAST }, [resubmit(Tun.unicast)]),
    flow(Tun.fromPatch, 0, { dl_dst: MULTICAST }, [resubmit(Tun.flood)]),
    flow(Tun.learn, 1, {}, [output(patch)]),
    ...compileTunnelLearning(bridge, patch),
    flow(Tun.unicast, 0, {}, [resubmit(Tun.flood)]),
    ...(arpResponder ? responder : []),
    ...[Tun.entry, Tun.flood, ...TUNNEL_TYPES.map((type) => Tun[type])].map((table) => drop(table, 0, {}, [])),
  ];
}

function compileTunnelPort(bridge: string, type: TunnelType, ofport: number): Flow[] {
  return [flowsFor(bridge, "take a peer's frames")(Tun.entry, 1, { in_port: ofport }, [resubmit(Tun[type])])];
}

function compileNetwork(
  { bridge, localVlan, segment }: TunnelLan,
  floodTo: readonly number[],
  distributed: boolean,
): Flow[] {
  const { type, segmentationId } = segment;
  const receive = flowsFor(bridge, "take the network's frames from the tunnels");
  const flood = flowsFor(bridge, "flood to the hosts that have the network");
  const next = resubmit(distributed ? Tun.notLearned : Tun.learn);
  const flows = [
    receive(Tun[type], 1, { tun_id: segmentationId }, [PUSH_VLAN, setVlan(localVlan), FIND_TUNNEL_SENDER, next]),
  ];
  const toAll = [POP_VLAN, set("tun_id", segmentationId), ...floodTo.map(output)];
  return floodTo.length > 0 ? [...flows, flood(Tun.flood, 1, { dl_vlan: localVlan }, toAll)] : flows;
}

function compileArpReply({ bridge, localVlan }: TunnelLan, mac: Mac, ip: Ip): Flow {
  const match = { dl_vlan: localVlan, dl_type: EtherType.arp, arp_tpa: hostCidr(ip) };
  const reply = [
    set("arp_op", ARP_REPLY),
    TURN_ARP_AROUND,
    set("arp_sha", mac),
    set("arp_spa", ip),
    set("eth_src", mac),
  ];
  return flowsFor(bridge, "answer ARP for a port on another host")(Tun.arpResponder, 1, match, [
    ...reply,
    BACK_TO_SENDER,
  ]);
}

function compileEndpoint(lan: TunnelLan, ofport: number, { entries }: Endpoint, arpResponder: boolean): Flow[] {
  const flow = flowsFor(lan.bridge, "a port on another host");
  const actions = [POP_VLAN, set("tun_id", lan.segment.segmentationId), output(ofport)];
  return entries.flatMap(({ mac, ip }) => [
    flow(Tun.unicast, 2, { dl_vlan: lan.localVlan, dl_dst: mac }, actions),
    ...(arpResponder && ip && familyOf(ip) === 4 ? [compileArpReply(lan, mac, ip)] : []),
  ]);
}

/** Keeps unicast for a port that l2population has placed on another host from reaching this host's open ports. */
function compileRemotePorts(bridge: string, localVlan: number, { entries }: Endpoint): Flow[] {
  const flow = flowsFor(bridge, "a port on another host");
  const actions = [set(Reg.location, Location.uplink)];
  return entries.map(({ mac }) => flow(Int.learned, 5, { [Reg.localVlan]: localVlan, dl_dst: mac }, actions));
}

export function tunnelFlowSets(host: Host, tunnels: TunnelSettings, plan: TunnelPlan): FlowSet[] {
  const { settings, view } = host;
  const { tunnel: bridge, integration } = settings.bridges;
  const patch = outerOfport(tunnelPatch(settings), view);
  if (patch === undefined) return [];

  const sets = [
    flowSet(sharedOwner(`bridge/${bridge}`), compileBridge, bridge, patch, tunnels, settings.distributedRouting),
  ];
  const unused = new Set(unusedTunnelPorts(host, plan).map(({ row }) => row));
  const ofports = new Map<string, number>();
  for (const { type, peer, row, interface: member } of tunnelPortsOn(view.bridges.get(bridge))) {
    if (member.ofport === undefined || unused.has(row)) continue;
    ofports.set(`${type} ${peer}`, member.ofport);
    sets.push(
      flowSet({ name: `peer/${peer}/${type}/${member.ofport}` }, compileTunnelPort, bridge, type, member.ofport),
    );
  }

  for (const network of host.networks) {
    const { localVlan, segment } = network;
    if (!isTunnel(segment)) continue;
    const [lan, learns] = [{ bridge, localVlan, segment }, needsLearning(unknownSendersIn(host, network))];
    const floodTo: number[] = [];
    for (const [peer, endpoint] of plan.fdbs.get(tunnelKey(segment)) ?? EMPTY_FDB) {
      if (learns)
        sets.push(
          flowSet(networkOwner(network, `/ports-at/${peer}`), compileRemotePorts, integration, localVlan, endpoint),
        );
      const ofport = ofports.get(`${segment.type} ${peer}`);
      if (ofport === undefined) continue;
      if (endpoint.floods) floodTo.push(ofport);
      if (endpoint.entries.length === 0) continue;
      sets.push(
        flowSet(networkOwner(network, `/peer/${peer}`), compileEndpoint, lan, ofport, endpoint, tunnels.arpResponder),
      );
    }
    floodTo.sort((a, b) => a - b);
    sets.push(
      flowSet(networkOwner(network, "/uplink"), compileNetwork, lan, floodTo, settings.distributedRouting),
      flowSet(networkOwner(network, "/uplink/learning"), compileTunnelLanLearning, lan, macQuota(host), patch),
    );
  }
  return sets;
}

// A distributed router's port has the same MAC on every host, so no wire and no learning table may see that MAC come
// from another host. A frame leaves with its host's DVR MAC as the source, and gets the router's back where it arrives.
import { hasDevice, macsOf, type Host, type LocalNetwork, type PortConfig } from "../../model/host.js";
import { familyOf, hostCidr, type Family, type Mac } from "../../model/values.js";
import { isDistributed } from "../../model/decision.js";
import { output, resubmit, set } from "../../ovs/openflow/actions.js";
import { EtherType, FAMILIES, flowsFor, ipMatch, MULTICAST, type Flow, type Match } from "../../ovs/openflow/flow.js";
import { flowSet, portOwner, sharedOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { outerOfport, patchesOf, patchFor } from "../../pipeline/patches.js";
import { Int, Phys, Reg, Tun } from "../../pipeline/tables.js";

interface DvrMacs {
  readonly own: Mac;
  readonly others: readonly Mac[];
}

/** A physical bridge, or br-tun. */
interface Uplink {
  readonly bridge: string;
  readonly tunnels: boolean;
  /** Its patch port to br-int. */
  readonly patch: number;
}

/** The router's MAC as one port knows it. A router has a port of its own for each family. */
type Gateways = Partial<Record<Family, Mac>>;

const FORWARD = resubmit(Int.forward);

function compileArrivals(bridge: string): Flow[] {
  // This host has the same router, which would find its own addresses taken. Guests would hear it once for each host.
  const drop = flowsFor(bridge, "drop the broadcasts of another host's router");
  const pass = flowsFor(bridge, "take frames that another host has routed");
  return [drop(Int.fromRouter, 30, { dl_dst: MULTICAST }, []), pass(Int.fromRouter, 0, {}, [FORWARD])];
}

function compileOtherHost(integration: string, uplinks: readonly Uplink[], dl_src: Mac): Flow[] {
  const purpose = "take frames that another host has routed";
  const unlearned = uplinks.map(({ bridge, tunnels, patch }) =>
    flowsFor(bridge, purpose)(tunnels ? Tun.notLearned : Phys.notLearned, tunnels ? 1 : 2, { dl_src }, [output(patch)]),
  );
  return [...unlearned, flowsFor(integration, purpose)(Int.fromUplink, 30, { dl_src }, [resubmit(Int.fromRouter)])];
}

function compileLeaving({ bridge, tunnels }: Uplink, dl_vlan: number, router: PortConfig, own: Mac): Flow[] {
  const keep = flowsFor(bridge, "the router is on this host");
  const send = flowsFor(bridge, "send the router's frames from this host's DVR MAC");
  const [table, next] = tunnels ? [Tun.distributed, Tun.fromPatch] : [Phys.distributed, Phys.translate];
  const unasked = tunnels ? router.fixedIps.filter(({ ip }) => familyOf(ip) === 4) : [];
  return [
    keep(table, 2, { dl_vlan, dl_dst: router.mac }, []),
    send(table, 1, { dl_vlan, dl_src: router.mac }, [set("eth_src", own), resubmit(next)]),
    ...unasked.map(({ ip }) => keep(Tun.flood, 3, { dl_vlan, dl_type: EtherType.arp, arp_tpa: hostCidr(ip) }, [])),
  ];
}

/** The ARP responder, like some machines outside, answers to the MAC that the question came from. */
function compileAnswers(bridge: string, localVlan: number, router: PortConfig, own: Mac): Flow[] {
  const flow = flowsFor(bridge, "give the router what is addressed to this host's DVR MAC");
  const families = FAMILIES.filter((family) => router.fixedIps.some(({ ip }) => familyOf(ip) === family));
  const kinds: Match[] = [{ dl_type: EtherType.arp, arp_tha: router.mac }, ...families.map(ipMatch)];
  const actions = [set("eth_dst", router.mac), FORWARD];
  return kinds.map((kind) => flow(Int.fromUplink, 20, { [Reg.localVlan]: localVlan, dl_dst: own, ...kind }, actions));
}

function compileRouter(integration: string, uplink: Uplink, localVlan: number, router: PortConfig, own: Mac): Flow[] {
  return [...compileLeaving(uplink, localVlan, router, own), ...compileAnswers(integration, localVlan, router, own)];
}

/** The frame goes on through `forward`, so the port's filter judges it like any other. */
function compileRestoring(bridge: string, localVlan: number, macs: readonly Mac[], gateways: Gateways): Flow[] {
  const flow = flowsFor(bridge, "give a routed frame its router's MAC back");
  const usual = gateways[4] ?? gateways[6];
  const restore = (priority: number, kind: Match, gateway: Mac | undefined): Flow[] => {
    if (gateway === undefined) return [];
    const actions = [set("eth_src", gateway), FORWARD];
    return macs.map((dl_dst) =>
      flow(Int.fromRouter, priority, { [Reg.localVlan]: localVlan, dl_dst, ...kind }, actions),
    );
  };
  return [...restore(10, {}, usual), ...(gateways[6] === usual ? [] : restore(20, ipMatch(6), gateways[6]))];
}

/** A routed frame does not say which of two routers on one subnet it came from, so the first stands for both. */
function gatewaysOf(port: PortConfig, routers: readonly PortConfig[]): Gateways {
  const gateways: Gateways = {};
  for (const { subnetId, ip } of port.fixedIps) {
    const router = routers.find(({ fixedIps }) => fixedIps.some((address) => address.subnetId === subnetId));
    if (router) gateways[familyOf(ip)] ??= router.mac;
  }
  return gateways;
}

function networkFlowSets(integration: string, uplink: Uplink, { localVlan, ports }: LocalNetwork, own: Mac): FlowSet[] {
  const routers = ports.filter(isDistributed).sort((a, b) => (a.portId < b.portId ? -1 : 1));
  if (routers.length === 0) return [];
  return ports.filter(hasDevice).map((port) => {
    const owner = portOwner(port, "/routing");
    return isDistributed(port)
      ? flowSet(owner, compileRouter, integration, uplink, localVlan, port, own)
      : flowSet(owner, compileRestoring, integration, localVlan, macsOf(port), gatewaysOf(port, routers));
  });
}

export function routingFlowSets({ settings, view, networks }: Host, { own, others }: DvrMacs): FlowSet[] {
  const { integration, tunnel } = settings.bridges;
  const uplinks = patchesOf(settings).flatMap((each): Uplink[] => {
    const patch = outerOfport(each, view);
    return patch === undefined ? [] : [{ bridge: each.bridge, tunnels: each.bridge === tunnel, patch }];
  });
  return [
    flowSet(sharedOwner("distributed-routing"), compileArrivals, integration),
    ...others.map((mac) => flowSet({ name: `dvr-mac/${mac}` }, compileOtherHost, integration, uplinks, mac)),
    ...networks.flatMap((network) => {
      const uplink = uplinks.find(({ bridge }) => bridge === patchFor(network.segment, settings)?.bridge);
      return uplink ? networkFlowSets(integration, uplink, network, own) : [];
    }),
  ];
}

// Makes IP broadcast and multicast face the ingress rules. NORMAL would flood them to every port of the network, so
// each port gets a copy of its own instead.
import { hasDevice, isFiltered, type Host, type LocalNetwork, type PortConfig } from "../../model/host.js";
import { remembered } from "../../model/same.js";
import { clone, CT_CLEAR, output, resubmit, set, tag, track, UNTAG, type Action } from "../../ovs/openflow/actions.js";
import { FAMILIES, flowsFor, ipMatch, MULTICAST, type Flow } from "../../ovs/openflow/flow.js";
import { flowSet, networkOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { carries, foreignPortsOf, type ForeignPort } from "../../pipeline/foreign-ports.js";
import { innerOfport, patchFor } from "../../pipeline/patches.js";
import { toUplink, type Lan } from "../../pipeline/switching.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";

type Receiver = Pick<PortConfig, "ofport" | "protection">;

const receiversIn = remembered(({ ports }: LocalNetwork): Receiver[] =>
  ports.filter(hasDevice).map(({ ofport, protection }) => ({ ofport, protection })),
);

function copyFor(receiver: Receiver): Action {
  const { ofport, protection } = receiver;
  if (!isFiltered(receiver)) return output(ofport);
  const flag = protection === "stateless" ? [set(Reg.check, Check.copy)] : [];
  return clone(set(Reg.port, ofport), ...flag, resubmit(Int.ingress));
}

function compileFlood(bridge: string, lan: Lan, receivers: Receiver[], foreign: ForeignPort[]): Flow[] {
  const { localVlan } = lan;
  const flow = flowsFor(bridge, "send each port a copy of broadcast and multicast, through its filter");
  const toForeign = foreign.flatMap(({ ofports: [first], tag: own, mode }) =>
    first === undefined ? [] : [own === localVlan && mode !== "native-tagged" ? UNTAG : tag(localVlan), output(first)],
  );
  const copies = receivers.toSorted((a, b) => a.ofport - b.ofport).map(copyFor);
  const actions = [resubmit(Int.commit), CT_CLEAR, ...toUplink(lan), ...toForeign, UNTAG, ...copies];
  // The switch allows 4,096 look-ups for a packet, and starts to count again after conntrack. So a stateless port's
  // copy passes conntrack too, or a few ports with long rule lists would use up the look-ups of the whole network.
  const fork = flowsFor(bridge, "judge this copy apart from the others");
  return FAMILIES.flatMap((family) => {
    const match = { [Reg.localVlan]: localVlan, ...ipMatch(family) };
    return [
      flow(Int.forward, 30, { ...match, dl_dst: MULTICAST }, actions),
      fork(Int.ingress, 55, { ...match, [Reg.check]: Check.copy }, [track(Reg.localVlan, Int.ingressTracked)]),
    ];
  });
}

export function multicastFlowSets(host: Host): FlowSet[] {
  const { settings, view } = host;
  return host.networks.flatMap((network) => {
    const [{ localVlan, segment }, receivers] = [network, receiversIn(network)];
    if (!receivers.some(isFiltered)) return [];
    const lan = { localVlan, uplink: innerOfport(patchFor(segment, settings), view, settings) };
    const foreign = foreignPortsOf(host).filter((port) => carries(port, localVlan));
    const owner = { ...networkOwner(network), name: networkOwner(network, "/multicast").name };
    return flowSet(owner, compileFlood, settings.bridges.integration, lan, receivers, foreign);
  });
}

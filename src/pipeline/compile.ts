// The flows that every host has: switching on br-int, and the physical bridges. Features add theirs.
import { hasDevice, type Host, type LocalNetwork, type PortConfig, type VlanMapping } from "../model/host.js";
import { remembered } from "../model/same.js";
import { compileDiscovery, ofportsOf } from "./discovery.js";
import { flowSet, networkOwner, portOwner, sharedOwner, type FlowSet } from "./flow-set.js";
import { carries, foreignPortFlowSets, foreignPortsOf } from "./foreign-ports.js";
import { compileLanLearning, macQuota } from "./learning.js";
import { compilePairMacs, pairMacsIn } from "./pair-macs.js";
import { innerOfport, patchFor } from "./patches.js";
import { physicalFlowSets } from "./physical.js";
import { compilePort, type PortCompiler } from "./ports.js";
import { compileIntegration, compileLan, isOpen, type Lan, type UnknownSenders } from "./switching.js";

const portFlowSetsOf = remembered(({ ports }: LocalNetwork, bridge: string, lan: Lan, more: readonly PortCompiler[]) =>
  ports.filter(hasDevice).map((port) => portFlowSetOf(port, bridge, lan, more)),
);
const portFlowSetOf = remembered((port: PortConfig, bridge: string, lan: Lan, more: readonly PortCompiler[]) =>
  flowSet(portOwner(port), compilePort, bridge, lan, port, more),
);
const openPortsOf = remembered(({ ports }: LocalNetwork): number[] => ofportsOf(ports.filter(isOpen)));
const allPortsOf = remembered(({ ports }: LocalNetwork): number[] => ofportsOf(ports));

export function unknownSendersIn(host: Host, network: LocalNetwork): UnknownSenders {
  const foreignPorts = foreignPortsOf(host).some((port) => carries(port, network.localVlan));
  return { openPorts: openPortsOf(network), foreignPorts };
}

function networkFlowSets(host: Host, network: LocalNetwork, more: readonly PortCompiler[]): FlowSet[] {
  const { integration: bridge, igmp } = host.settings.bridges;
  const { localVlan, segment } = network;
  const lan = { localVlan, uplink: innerOfport(patchFor(segment, host.settings), host.view, host.settings) };
  const [senders, pairMacs] = [unknownSendersIn(host, network), pairMacsIn(network)];
  const sets = [
    flowSet(networkOwner(network), compileLan, bridge, lan, segment, senders),
    flowSet(networkOwner(network, "/learning"), compileLanLearning, bridge, localVlan, macQuota(host)),
  ];
  if (pairMacs.length > 0)
    sets.push(flowSet(networkOwner(network, "/pair-macs"), compilePairMacs, bridge, lan, pairMacs));
  if (igmp.snooping) {
    const owner = networkOwner(network, "/discovery");
    sets.push(flowSet(owner, compileDiscovery, bridge, lan, allPortsOf(network), senders.foreignPorts));
  }
  return sets.concat(portFlowSetsOf(network, bridge, lan, more));
}

function integrationFlowSet({ settings }: Host): FlowSet {
  const { integration } = settings.bridges;
  return flowSet(sharedOwner(`bridge/${integration}`), compileIntegration, integration);
}

/** What a port needs on a network that has its flows. It is bound here, so its own flows do not name the uplink. */
export function compileAhead(host: Host, { localVlan }: VlanMapping, port: PortConfig): FlowSet[] {
  const lan = { localVlan, uplink: undefined };
  return [integrationFlowSet(host), portFlowSetOf(port, host.settings.bridges.integration, lan, [])];
}

/** `more` adds to each port's own flows. */
export function compileHost(host: Host, more: readonly PortCompiler[]): FlowSet[] {
  return [integrationFlowSet(host)].concat(
    ...host.networks.map((network) => networkFlowSets(host, network, more)),
    foreignPortFlowSets(host),
    physicalFlowSets(host),
  );
}

// The whole pipeline: a host in, parts out.
import { EMPTY_FDB } from "../model/fdb.js";
import { hasDevice, isTunnel, tunnelKey, type Host, type LocalNetwork, type Wiring } from "../model/host.js";
import { remembered } from "../model/same.js";
import { compileSpoofDrop } from "./anti-spoofing.js";
import { compileDiscovery, ofportsOf } from "./discovery.js";
import { compileFirewall } from "./firewall.js";
import { carries, foreignPortParts, foreignPortsOf, type ForeignPort } from "./foreign-ports.js";
import { compileLanLearning, macQuota } from "./learning.js";
import { compilePairMacs, pairMacsIn } from "./pair-macs.js";
import { part, type Owner, type Part } from "./part.js";
import { innerOfport, patchesOf, patchFor } from "./patches.js";
import { physicalParts } from "./physical.js";
import { compilePort, metersOwner, portOwner, qosOwner } from "./ports.js";
import { groupOwners, securityGroupParts } from "./security-groups.js";
import {
  compileIntegration,
  compileLan,
  compileRemotePorts,
  isOpen,
  needsLearning,
  type Integration,
  type Lan,
} from "./switching.js";
import { tunnelParts } from "./tunnels.js";

function networkOwner({ networkId, localVlan }: LocalNetwork): Owner {
  return `network/${networkId}/${localVlan}`;
}

const portPartsOf = remembered(({ ports }: LocalNetwork, int: Integration, lan: Lan): Part[] =>
  ports.filter(hasDevice).map((port) => portPartOf(port, int, lan)),
);
const portPartOf = remembered((port: Wiring, int: Integration, lan: Lan): Part =>
  part(portOwner(port), compilePort, int, lan, port),
);
const openPortsOf = remembered(({ ports }: LocalNetwork): number[] =>
  ports
    .filter((port) => hasDevice(port) && isOpen(port))
    .map(({ ofport }) => ofport)
    .sort((a, b) => a - b),
);

function networkParts(host: Host, int: Integration, network: LocalNetwork, foreign: readonly ForeignPort[]): Part[] {
  const { localVlan, segment } = network;
  const lan = { localVlan, uplink: innerOfport(patchFor(segment, host.settings), host.view, host.settings) };
  const strangers = {
    openPorts: openPortsOf(network),
    foreignPorts: foreign.some((port) => carries(port, localVlan)),
  };
  const remotes = isTunnel(segment) && needsLearning(strangers) ? host.remotes.get(tunnelKey(segment)) : undefined;
  const pairMacs = pairMacsIn(network);
  const { snooping } = host.settings.bridges.igmp;
  return [
    ...(pairMacs.length > 0 ? [part(`${networkOwner(network)}/pair-macs`, compilePairMacs, int, lan, pairMacs)] : []),
    ...(snooping
      ? [
          part(
            `${networkOwner(network)}/discovery`,
            compileDiscovery,
            int,
            lan,
            ofportsOf(network),
            strangers.foreignPorts,
          ),
        ]
      : []),
    part(networkOwner(network), compileLan, int, lan, segment, strangers),
    part(`${networkOwner(network)}/learning`, compileLanLearning, int.name, localVlan, macQuota(host)),
    ...portPartsOf(network, int, lan),
    ...[...(remotes ?? EMPTY_FDB)].map(([peer, endpoint]) =>
      part(`${networkOwner(network)}/ports-at/${peer}`, compileRemotePorts, int, localVlan, endpoint),
    ),
  ];
}

export function compileHost(host: Host): Part[] {
  const { bridges, firewall } = host.settings;
  const int = { name: bridges.integration };
  const foreign = foreignPortsOf(host, new Set(patchesOf(host.settings).map(({ inner }) => inner)));
  const filtering = firewall.driver === "openvswitch" && firewall.enabled;
  return [
    part(`bridge/${int.name}`, compileIntegration, int),
    part("anti-spoofing", compileSpoofDrop, int.name),
    ...(filtering ? [part("firewall", compileFirewall, int.name, firewall)] : []),
  ].concat(
    ...host.networks.map((network) => networkParts(host, int, network, foreign)),
    securityGroupParts(host),
    foreignPortParts(host, int, foreign),
    physicalParts(host),
    tunnelParts(host),
  );
}

/** No port can do without these, so they are never set aside. */
export function isStructural(owner: Owner): boolean {
  return owner.startsWith("bridge/") || !owner.includes("/");
}

/** The owners without whose flows the port is not wired. */
export function ownersBehind(host: Host, network: LocalNetwork, port: Wiring): Owner[] {
  const groups = port.groupIds.flatMap((id) => groupOwners(host, id));
  const own = [portOwner(port), qosOwner(port), metersOwner(port)];
  return [...own, networkOwner(network), `${networkOwner(network)}/uplink`, ...groups];
}

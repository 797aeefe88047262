// Security groups and anti-spoofing. model/decision.ts says which protection a port has, and this compiles it.
import { READ_ELSEWHERE, type Feature, type Loss } from "../../agent/feature.js";
import type { Settings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import { isFiltered, type Host, type HostSettings, type PortConfig } from "../../model/host.js";
import { liveTag, vifsOn } from "../../model/vif.js";
import { Objects } from "../../neutron/versions.js";
import type { Flow } from "../../ovs/openflow/flow.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { flowSet, sharedOwner } from "../../pipeline/flow-set.js";
import { learnSender } from "../../pipeline/learning.js";
import { isOpen } from "../../pipeline/switching.js";
import { Int } from "../../pipeline/tables.js";
import { compileAntiSpoofing, compileSourceCheck, compileSpoofDrop } from "./anti-spoofing.js";
import { compileFilter, compileFirewall } from "./filter.js";
import { securityGroupFlowSets } from "./security-groups.js";
import { explainFilters } from "./trace.js";

/** Nova plugs a guest under this name when the agent has reported the iptables_hybrid driver. */
const HYBRID_PORT = /^qvo[0-9a-f]{8}-/;

function hasSecurityGroups({ firewall }: HostSettings): boolean {
  return firewall.driver === "openvswitch" && firewall.enabled;
}

function compile(host: Host): Contribution {
  const { bridges, firewall } = host.settings;
  const flows = [flowSet(sharedOwner("anti-spoofing"), compileSpoofDrop, bridges.integration)];
  if (hasSecurityGroups(host.settings))
    flows.push(flowSet(sharedOwner("firewall"), compileFirewall, bridges.integration, firewall));
  return { flows: flows.concat(securityGroupFlowSets(host)) };
}

function compilePort(bridge: string, port: PortConfig): Flow[] {
  if (isFiltered(port)) return [...compileSourceCheck(bridge, port), ...compileFilter(bridge, port)];
  if (port.protection === "none") return [];
  // Learning follows the check, or a spoofed frame would draw another port's traffic.
  return compileAntiSpoofing(bridge, port, isOpen(port) ? learnSender(port.ofport) : []);
}

async function findLoss(settings: Settings, { pipeline, view, table }: FoundSwitch): Promise<Loss | undefined> {
  const { firewall, bridges } = settings;
  if (hasSecurityGroups(settings)) return undefined;
  const vifs = pipeline === "other" ? vifsOn(view.bridges.get(bridges.integration)) : [];
  const hybrid = vifs.some(({ row }) => HYBRID_PORT.test(row.name) && liveTag(row) !== undefined);
  // Both agents' firewalls come back from conntrack in this table.
  const filters = (await table(Int.ingressTracked.id)).length > 0;
  if (!filters && !hybrid) return undefined;
  const effect = filters
    ? `${bridges.integration} applies security groups now, and a start switches every one of them off`
    : "this host's guests are plugged for the iptables_hybrid driver, and after a start nothing maintains their security groups";
  if (!firewall.enabled)
    return {
      option: "[securitygroup] enable_security_group",
      message: `it is false: ${effect}`,
      fix: "Set it to true to keep them",
    };
  const option = "[securitygroup] firewall_driver";
  const keep = filters ? "Set it to openvswitch to keep them" : "Keep the Python agent on this host to keep them";
  if (firewall.driverNamed) return { option, message: `it is noop: ${effect}`, fix: keep };
  return {
    option,
    message: `it is not set: ${effect}`,
    fix: `${keep}, or to noop to do without. ${READ_ELSEWHERE}`,
    refused: true,
  };
}

export const firewall: Feature = {
  enabled: () => true,
  resources: (settings) =>
    hasSecurityGroups(settings) ? [Objects.SecurityGroup, Objects.SecurityGroupRule, Objects.AddressGroup] : [],
  findLoss,
  create: ({ settings }) => ({
    compile,
    compilePort,
    tracer: { explain: (leg) => ({ filters: explainFilters(settings.bridges.integration, leg) }) },
  }),
};

// Security groups and anti-spoofing. model/decision.ts says which protection a port has, and this compiles it.
import { randomInt } from "node:crypto";
import { READ_ELSEWHERE, type Feature, type Loss } from "../../agent/feature.js";
import { flag } from "../../config/options.js";
import type { FirewallSettings, Settings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import { hasSecurityGroups, isFiltered, type Host, type PortConfig } from "../../model/host.js";
import { liveTag, vifsOn } from "../../model/vif.js";
import { Objects } from "../../neutron/versions.js";
import type { Flow } from "../../ovs/openflow/flow.js";
import { flowSet, portOwner, sharedOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { learnSender } from "../../pipeline/learning.js";
import { isOpen } from "../../pipeline/switching.js";
import { Int } from "../../pipeline/tables.js";
import { withOwnGroups } from "./ahead.js";
import { compileAddressless, compileAntiSpoofing, compileSourceCheck, compileSpoofDrop } from "./anti-spoofing.js";
import { compileExceptions, compileFilter, compileTracking } from "./filter.js";
import { compileHybridExceptions, compileHybridPort } from "./hybrid-verdicts.js";
import { multicastFlowSets } from "./multicast.js";
import { securityGroupFlowSets } from "./security-groups.js";
import { explainFilters } from "./trace.js";

/** Nova plugs a guest under this name when the agent has reported the iptables_hybrid driver. */
const HYBRID_PORT = /^qvo[0-9a-f]{8}-/;

function compileFirewall(bridge: string, { driver, permittedEthertypes }: FirewallSettings): Flow[] {
  const exceptions =
    driver === "iptables_hybrid"
      ? compileHybridExceptions(bridge)
      : [...compileAddressless(bridge), ...compileExceptions(bridge, permittedEthertypes)];
  return [...exceptions, ...compileTracking(bridge)];
}

function compile(host: Host, filtersMulticast: boolean): FlowSet[] {
  const { bridges, firewall } = host.settings;
  const flows = [flowSet(sharedOwner("anti-spoofing"), compileSpoofDrop, bridges.integration)];
  if (hasSecurityGroups(host.settings))
    flows.push(flowSet(sharedOwner("firewall"), compileFirewall, bridges.integration, firewall));
  return flows.concat(securityGroupFlowSets(host), filtersMulticast ? multicastFlowSets(host) : []);
}

function compilePort(bridge: string, port: PortConfig): Flow[] {
  if (isFiltered(port)) return [...compileSourceCheck(bridge, port), ...compileFilter(bridge, port)];
  if (port.protection === "none") return [];
  // Learning follows the check, or a spoofed frame would draw another port's traffic.
  return compileAntiSpoofing(bridge, port, isOpen(port) ? learnSender(port.ofport) : []);
}

function compilePortAsHybrid(bridge: string, port: PortConfig): Flow[] {
  return (isFiltered(port) ? compileHybridPort : compilePort)(bridge, port);
}

function compileAhead(host: Host, port: PortConfig, salt: number): FlowSet[] | undefined {
  if (port.curtailed) return undefined;
  const [copy, own] = withOwnGroups(host, port, salt);
  const filter = flowSet(portOwner(port, "/filter"), compilePort, host.settings.bridges.integration, own);
  return [filter, ...compile(copy, false)];
}

async function findLoss(settings: Settings, { pipeline, view, table }: FoundSwitch): Promise<Loss | undefined> {
  const { firewall, bridges } = settings;
  if (hasSecurityGroups(settings)) return undefined;
  const vifs = vifsOn(view.bridges.get(bridges.integration));
  const hybrid = vifs.some(({ row }) => HYBRID_PORT.test(row.name) && liveTag(row) !== undefined);
  // Both agents' firewalls come back from conntrack in this table.
  const filters = (await table(Int.ingressTracked.id)).length > 0;
  if (!filters && !(hybrid && pipeline === "other")) return undefined;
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
  const keep = `Set it to ${!hybrid ? "openvswitch" : filters ? "iptables_hybrid or openvswitch, as it was," : "iptables_hybrid"} to keep them`;
  if (firewall.driverNamed) return { option, message: `it is noop: ${effect}`, fix: keep };
  return {
    option,
    message: `it is not set: ${effect}`,
    fix: `${keep}, or to noop to do without. ${READ_ELSEWHERE}`,
    refused: true,
  };
}

const OPTIONS = {
  "[holdfast] filter_multicast": flag(
    false,
    "Apply the ingress rules to IP broadcast and multicast. Always so under iptables_hybrid",
  ),
};

declare module "../../config/options.js" {
  interface OptionTables {
    firewall: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly filterMulticast: boolean;
  }
}

export const firewall: Feature = {
  options: OPTIONS,
  configure: (values) => ({
    filterMulticast:
      values.get("[holdfast] filter_multicast") || values.get("[securitygroup] firewall_driver") === "iptables_hybrid",
  }),
  enabled: () => true,
  resources: (settings) =>
    hasSecurityGroups(settings) ? [Objects.SecurityGroup, Objects.SecurityGroupRule, Objects.AddressGroup] : [],
  findLoss,
  create({ settings }) {
    const salt = randomInt(1, 2 ** 32);
    return {
      compile: (host) => ({ flows: compile(host, settings.filterMulticast) }),
      compilePort: settings.firewall.driver === "iptables_hybrid" ? compilePortAsHybrid : compilePort,
      // A filtered broadcast is copied to each port by a flow of the whole network.
      compileAhead: (host, port) => (settings.filterMulticast ? undefined : compileAhead(host, port, salt)),
      tracer: { explain: (leg) => ({ filters: explainFilters(settings.bridges.integration, leg) }) },
    };
  },
};

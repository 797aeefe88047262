// The part of `report_state`'s `configurations` that comes straight from the files, in the Python agent's shapes.
import { spawnSync } from "node:child_process";
import { hostname } from "node:os";
import type { Rates } from "./neutron-types.js";
import type { Values } from "./values.js";

const BANDWIDTHS = "[ovs] resource_provider_bandwidths";
const DIRECTED = "[ovs] resource_provider_packet_processing_with_direction";
const UNDIRECTED = "[ovs] resource_provider_packet_processing_without_direction";

export function resolveReported(values: Values, host: string): Record<string, unknown> {
  const bandwidths = values.get(BANDWIDTHS);
  const tunnelled = values.get("[ml2] tunnelled_network_rp_name");
  const bridges = [...values.get("[ovs] bridge_mappings").values()];
  const hasRates = values.get(DIRECTED).size + values.get(UNDIRECTED).size > 0;
  // Packet rates belong to the agent's own provider, which the server makes only on a hypervisor that is named here.
  const namesTunnels = bandwidths.has(tunnelled) || (hasRates && bridges.length === 0);
  const providers = namesTunnels ? [...bridges, tunnelled] : bridges;
  if (values.good("[ovs] bridge_mappings") && [...bandwidths.keys()].some((name) => !providers.includes(name))) {
    values.refuse(BANDWIDTHS, "it names a bridge that is not in bridge_mappings", "Map that bridge, or remove it here");
  }
  if (values.get(DIRECTED).size > 0 && values.get(UNDIRECTED).size > 0) {
    values.refuse(DIRECTED, `it cannot be combined with ${UNDIRECTED}`, "Remove one of the two");
  }

  const named = values.get("[ovs] resource_provider_hypervisors");
  let byDefault = values.get("[ovs] resource_provider_default_hypervisor");
  const hypervisorOf = (provider: string): string =>
    named.get(provider) ?? (byDefault ??= libvirtName(bandwidths.size > 0 || hasRates));

  return {
    vhostuser_socket_dir: values.get("[ovs] vhostuser_socket_dir"),
    log_agent_heartbeats: values.get("[agent] log_agent_heartbeats"),
    resource_provider_bandwidths: Object.fromEntries(bandwidths),
    resource_provider_inventory_defaults: Object.fromEntries(values.get("[ovs] resource_provider_inventory_defaults")),
    resource_provider_hypervisors: Object.fromEntries(providers.map((name) => [name, hypervisorOf(name)])),
    resource_provider_packet_processing_with_direction: Object.fromEntries(packetRates(values, DIRECTED, host)),
    resource_provider_packet_processing_without_direction: Object.fromEntries(packetRates(values, UNDIRECTED, host)),
    resource_provider_packet_processing_inventory_defaults: Object.fromEntries(
      values.get("[ovs] resource_provider_packet_processing_inventory_defaults"),
    ),
  };
}

/** A rate without a hypervisor's name is this host's. */
function packetRates(values: Values, option: typeof DIRECTED | typeof UNDIRECTED, host: string): Rates {
  const rates = values.get(option);
  if (rates.has("") && rates.has(host))
    values.refuse(option, "it gives this host's rate twice", "Remove one of the two");
  return new Map([...rates].map(([name, rate]) => [name || host, rate]));
}

/**
 * The canonical name under which Nova knows this hypervisor. Node's resolver does not return it, so getent is asked.
 * The server uses it only for bandwidths and rates: without any, a start does not wait for DNS.
 */
function libvirtName(mayUseDns: boolean): string {
  const name = hostname();
  if (name.includes(".") || name.startsWith("localhost")) return name;
  const args = [...(mayUseDns ? [] : ["--service=files"]), "ahosts", name];
  const { status, stdout } = spawnSync("getent", args, { encoding: "utf8", timeout: 10_000 });
  const canonical = status === 0 ? /^\S+ +STREAM +(\S+)/.exec(stdout)?.[1] : undefined;
  return canonical === undefined || canonical.startsWith("localhost") ? name : canonical;
}

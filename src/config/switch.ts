// The settings of Open vSwitch, and the rules that hold between its options.
import { resolve } from "node:path";
import { type OptionName, CORE_OPTIONS } from "./options.js";
import type { BridgeSettings, OvsdbSettings } from "./settings.js";
import { resolveTls } from "./tls.js";
import type { Values } from "./values.js";

export function resolveOvsdb(values: Values, runDirectory: string): OvsdbSettings {
  const given = values.get("[ovs] ovsdb_connection");
  // The default has a listener only where the Python agent once made one.
  const fallback = given.join() === CORE_OPTIONS["[ovs] ovsdb_connection"].default ? ["unix:db.sock"] : [];
  const connections = [...given, ...fallback].map((connection) =>
    connection.startsWith("unix:") ? `unix:${resolve(runDirectory, connection.slice("unix:".length))}` : connection,
  );
  const timeoutSeconds = values.get("[ovs] ovsdb_timeout");
  if (!connections.some((connection) => connection.startsWith("ssl:"))) return { connections, timeoutSeconds };

  const files = ["[ovs] ssl_ca_cert_file", "[ovs] ssl_cert_file", "[ovs] ssl_key_file"] as const;
  const missing = files.filter((option) => values.good(option) && values.get(option) === undefined);
  if (missing.length > 0) {
    values.refuse(
      "[ovs] ovsdb_connection",
      "an ssl: connection needs a key and two certificates",
      `Set ${missing.join(", ")}`,
    );
  }
  return { connections, timeoutSeconds, tls: resolveTls(values, ...files) };
}

export function resolveBridges(values: Values): BridgeSettings {
  const ifSet = (name: "[ovs] igmp_flood" | "[ovs] igmp_flood_unregistered"): boolean | undefined =>
    values.isSet(name) ? values.get(name) : undefined;
  checkNamesDiffer(values);
  return {
    integration: values.get("[ovs] integration_bridge"),
    tunnel: values.get("[ovs] tunnel_bridge"),
    patchToTunnel: values.get("[ovs] int_peer_patch_port"),
    patchFromTunnel: values.get("[ovs] tun_peer_patch_port"),
    mappings: values.get("[ovs] bridge_mappings"),
    datapathType: values.get("[ovs] datapath_type"),
    macTableSize: values.get("[ovs] bridge_mac_table_size"),
    controller: {
      address: values.get("[ovs] of_listen_address"),
      port: values.get("[ovs] of_listen_port"),
      inactivityProbeSeconds: values.get("[ovs] of_inactivity_probe"),
    },
    igmp: {
      snooping: values.get("[ovs] igmp_snooping_enable"),
      flood: ifSet("[ovs] igmp_flood"),
      floodReports: values.get("[ovs] igmp_flood_reports"),
      floodUnregistered: ifSet("[ovs] igmp_flood_unregistered"),
    },
  };
}

/** Bridges and ports share one space of names, and a bridge in two roles would get two pipelines. */
function checkNamesDiffer(values: Values): void {
  const ofTunnels = ["[ovs] tunnel_bridge", "[ovs] int_peer_patch_port", "[ovs] tun_peer_patch_port"] as const;
  const options = [
    "[ovs] integration_bridge" as const,
    ...(values.get("[agent] tunnel_types").length > 0 ? ofTunnels : []),
  ];
  const uses: (readonly [string, OptionName])[] = [
    ...options.map((option) => [values.get(option), option] as const),
    ...[...values.get("[ovs] bridge_mappings").values()].map((name) => [name, "[ovs] bridge_mappings"] as const),
  ];
  const users = new Map<string, OptionName>();
  for (const [name, option] of uses) {
    const other = users.get(name);
    users.set(name, option);
    if (other === undefined || !values.good(option, other)) continue;
    const [blamed, named] = values.isSet(option) ? [option, other] : [other, option];
    values.refuse(blamed, `${name} is also the name in ${named}`, "Give each bridge and patch port a name of its own");
  }
}

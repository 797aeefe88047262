import { createHmac } from "node:crypto";
import { join } from "node:path";
import { flag, number, option } from "../../config/options.js";
import { BadValue } from "../../config/problem.js";
import type { CoreSettings, Settings, TlsFiles } from "../../config/settings.js";
import { resolveTls } from "../../config/tls.js";
import { choice, host, optional, port, text, type Type } from "../../config/types.js";
import type { Values } from "../../config/values.js";
import { familyOf, isGroupMac, parseCidr, parseMac, type Cidr, type Mac } from "../../model/values.js";

/** Neutron's names for the physical network that it adds to `bridge_mappings`, and for its bridge. */
const [PHYSNET, BRIDGE] = ["meta", "br-meta"];
const [CA, CERT, KEY] = [
  "[metadata] auth_ca_cert",
  "[metadata] nova_client_cert",
  "[metadata] nova_client_priv_key",
] as const;

const range: Type<Cidr> = (value) => {
  const cidr = parseCidr(value);
  const length = Number(cidr?.split("/")[1]);
  if (cidr && familyOf(cidr) === 4 && length >= 4 && length <= 30) return cidr;
  throw new BadValue("is not an IPv4 network of /4 to /30", "Give one that this host does not use, like 240.0.0.0/16");
};

const unicastMac: Type<Mac> = (value) => {
  const mac = parseMac(value);
  if (mac && !isGroupMac(mac)) return mac;
  throw new BadValue("is not a unicast MAC address", "Write it like fa:16:ee:00:00:00");
};

// prettier-ignore
export const OPTIONS = {
  "[DEFAULT] state_path": option(String, "/var/lib/neutron", "The Python agent's folder. holdfast's own is STATE_DIRECTORY"),
  "[DEFAULT] external_pids": option(String, "", "For metadata_path: where both agents record the proxy's process id. Unset: external/pids in state_path"),
  "[metadata] provider_cidr": option(range, "240.0.0.0/16", "For [metadata_path](metadata.md): the addresses by which the proxy tells guests apart"),
  "[metadata] provider_base_mac": option(unicastMac, "fa:16:ee:00:00:00", "Its first three octets start the MACs of those addresses"),
  "[metadata] host_proxy_listen_port": number(port, 80, "The proxy's port, on the first address of provider_cidr"),
  "[metadata] nova_metadata_host": option(host, "127.0.0.1", "Nova's metadata API"),
  "[metadata] nova_metadata_port": number(port, 8775, "Its port"),
  "[metadata] metadata_proxy_shared_secret": option(optional(text), "", "The secret that Nova checks signatures with"),
  "[metadata] nova_metadata_protocol": option(choice("http", "https"), "http", "http or https"),
  "[metadata] nova_metadata_insecure": flag(false, "Accept any certificate from Nova"),
  [CA]: option(optional(text), "", "The authority that signed Nova's certificate. Unset: the system's"),
  [CERT]: option(optional(text), "", "A client certificate to show to Nova"),
  [KEY]: option(optional(text), "", "Its private key, unless the certificate's file has it"),
};

export interface MetadataSettings {
  readonly bridge: string;
  readonly range: Cidr;
  readonly baseMac: Mac;
  readonly listenPort: number;
  readonly nova: { readonly host: string; readonly port: number };
  readonly tls?: TlsFiles & { readonly insecure: boolean };
  /** The Python agent's `external_pids`. */
  readonly pidFolder: string;
  /** Only this function has the secret, so nothing that prints the settings can show it. */
  readonly sign: (instanceId: string) => string;
}

declare module "../../config/options.js" {
  interface OptionTables {
    metadata: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly metadata?: MetadataSettings;
  }
}

function resolveNovaTls(values: Values): MetadataSettings["tls"] {
  if (values.get("[metadata] nova_metadata_protocol") === "http") return undefined;
  const files = resolveTls(values, CA, CERT, KEY);
  if (files.keyFile !== undefined && files.certFile === undefined)
    values.refuse(KEY, "a key needs a certificate", `Set ${CERT} too`);
  return { ...files, insecure: values.get("[metadata] nova_metadata_insecure") };
}

/** As under the Python agent, the extension's bridge is one more physical bridge. */
export function resolveMetadata(values: Values, { bridges }: CoreSettings): Partial<Settings> {
  if (!values.get("[agent] extensions").includes("metadata_path")) return {};
  const bridge = bridges.mappings.get(PHYSNET) ?? BRIDGE;
  if (
    !bridges.mappings.has(PHYSNET) &&
    [bridges.integration, bridges.tunnel, ...bridges.mappings.values()].includes(bridge)
  ) {
    const fix = `Add ${PHYSNET}:BRIDGE to bridge_mappings, with a bridge that has no other use`;
    values.refuse("[agent] extensions", `metadata_path needs ${bridge} for itself`, fix);
  }
  const secret = values.get("[metadata] metadata_proxy_shared_secret") ?? "";
  return {
    bridges: { ...bridges, mappings: new Map([...bridges.mappings, [PHYSNET, bridge]]), hostOnly: [bridge] },
    metadata: {
      bridge,
      range: values.get("[metadata] provider_cidr"),
      baseMac: values.get("[metadata] provider_base_mac"),
      listenPort: values.get("[metadata] host_proxy_listen_port"),
      nova: { host: values.get("[metadata] nova_metadata_host"), port: values.get("[metadata] nova_metadata_port") },
      tls: resolveNovaTls(values),
      pidFolder: values.get("[DEFAULT] external_pids") || join(values.get("[DEFAULT] state_path"), "external/pids"),
      sign: (instanceId) => createHmac("sha256", secret).update(instanceId).digest("hex"),
    },
  };
}

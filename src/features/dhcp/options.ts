import { flag, number, option } from "../../config/options.js";
import { integer, optional, text } from "../../config/types.js";
import type { Values } from "../../config/values.js";
import { literal, parseMac, type Mac } from "../../model/values.js";
import { encodeName } from "./tlv.js";

const [BASE_MAC, DOMAIN] = ["[DEFAULT] base_mac", "[DEFAULT] dns_domain"] as const;
const DEFAULT_MAC = "fa:16:3e:00:00:00";
export const FOREVER = 2 ** 32 - 1;

// prettier-ignore
export const OPTIONS = {
  [BASE_MAC]: option(optional(text), DEFAULT_MAC, "For the dhcp extension: the MAC that its answers come from"),
  [DOMAIN]: option(optional(text), "openstacklocal", "For the dhcp extension: the guests' domain"),
  "[DEFAULT] dhcp_lease_duration": number(integer(-1, FOREVER), 86400, "For the dhcp extension: seconds that a lease lasts. -1: for ever"),
  "[dhcp] enable_ipv6": flag(true, "For the dhcp extension: answer DHCPv6 too"),
  "[dhcp] dhcp_renewal_time": number(integer(0, FOREVER), 0, "Seconds until a guest renews its lease. 0: half the lease"),
  "[dhcp] dhcp_rebinding_time": number(integer(0, FOREVER), 0, "Seconds until it asks any server. 0: seven eighths of the lease"),
};

export interface DhcpSettings {
  readonly serverMac: Mac;
  readonly domain?: string;
  readonly ipv6: boolean;
  readonly leaseSeconds: number;
  /** These two are 0 if they are not set. */
  readonly renewalSeconds: number;
  readonly rebindingSeconds: number;
}

declare module "../../config/options.js" {
  interface OptionTables {
    dhcp: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly dhcp?: DhcpSettings;
  }
}

export function resolveDhcp(values: Values): DhcpSettings | undefined {
  if (!values.get("[agent] extensions").includes("dhcp")) return undefined;
  const [mac, domain] = [parseMac(values.get(BASE_MAC) ?? ""), values.get(DOMAIN)];
  if (!mac) values.refuse(BASE_MAC, "it is not a MAC address", `Write it like ${DEFAULT_MAC}`);
  if (domain !== undefined && !encodeName(domain))
    values.refuse(DOMAIN, "it is not a domain name", "Use letters, digits, dots and hyphens");
  const lease = values.get("[DEFAULT] dhcp_lease_duration");
  return {
    serverMac: mac ?? literal(parseMac, DEFAULT_MAC),
    domain,
    ipv6: values.get("[dhcp] enable_ipv6"),
    leaseSeconds: lease < 0 ? FOREVER : lease,
    renewalSeconds: values.get("[dhcp] dhcp_renewal_time"),
    rebindingSeconds: values.get("[dhcp] dhcp_rebinding_time"),
  };
}

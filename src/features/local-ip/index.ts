// The local_ip extension: an address that leads each host's guests to a port on that same host.
import { findExtensionLoss, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { Tracer } from "../../agent/tracer.js";
import { flag } from "../../config/options.js";
import type { Settings } from "../../config/settings.js";
import type { Values } from "../../config/values.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import type { Host, PortConfig } from "../../model/host.js";
import type { Ip, Mac } from "../../model/values.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Push } from "../../neutron/decode/push.js";
import { Replica } from "../../neutron/replica.js";
import type { Contribution } from "../../pipeline/contribution.js";
import type { Overdue } from "../../util/backlog.js";
import { inheritanceOf } from "./adoption.js";
import { ASSOCIATIONS, translationsIn, type Association } from "./associations.js";
import { localIpFlowSets } from "./flows.js";

const STATIC_NAT = "[local_ip] static_nat" as const;
const OPTIONS = {
  [STATIC_NAT]: flag(
    false,
    "For the local_ip extension: translate without conntrack. Needed with the openvswitch firewall",
  ),
};

declare module "../../config/options.js" {
  interface OptionTables {
    localIp: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly localIps?: { readonly staticNat: boolean };
  }
}

class LocalIps implements Manager {
  readonly recheckMs = RECHECK_MS;
  readonly tracer: Tracer = { remoteMacOf: (port, address) => this.macOf(port, address) };
  private readonly associations: Replica<Association>;
  private readonly pull: ServerTask;
  private host: Host | undefined;
  /** Reads br-int. Present only if it has the Python agent's learned flows. */
  private inherited: FoundSwitch["table"] | undefined;

  constructor(private readonly context: Context) {
    this.associations = new Replica(ASSOCIATIONS, context.log, context.wake);
    this.pull = context.readTask("get the local IP associations", (api) => this.associations.pull(api));
  }

  adopt({ pipeline, table }: FoundSwitch): void {
    if (pipeline === "other" && this.context.settings.localIps?.staticNat) this.inherited = table;
  }

  waitingFor(): string | undefined {
    const { failure } = this.pull;
    if (this.associations.all) return undefined;
    return `waiting for the server to list the local IPs${failure ? `: ${failure}` : ""}`;
  }

  compile(host: Host): Contribution {
    const { bridges, localIps } = this.context.settings;
    const { all = [] } = this.associations;
    this.host = host;
    const flows = host.networks.flatMap((network) =>
      localIpFlowSets(bridges.integration, network, translationsIn(network, all), localIps?.staticNat ?? false),
    );
    const translations = this.inherited ? host.networks.flatMap((network) => translationsIn(network, all)) : [];
    if (!this.inherited || translations.length === 0) return { flows };
    return { flows, inheritance: inheritanceOf(bridges.integration, this.inherited, translations) };
  }

  afterFlows(): void {
    if (this.context.flowsInForce()) this.inherited = undefined;
  }

  onPush(push: Push): void {
    this.associations.push(push);
  }

  invalidate(): void {
    this.associations.invalidate();
  }

  syncing(): string | undefined {
    return this.oldestDue()?.what;
  }

  oldestDue(): Overdue | undefined {
    return this.associations.oldestDue;
  }

  private macOf({ networkId, ofport }: PortConfig, wanted: Ip): Mac | undefined {
    return (this.host?.networks ?? [])
      .filter((network) => network.networkId === networkId)
      .flatMap((network) => translationsIn(network, this.associations.all ?? []))
      .find(({ address, exempt }) => address === wanted && !exempt.includes(ofport))?.mac;
  }
}

function configure(values: Values): Partial<Settings> {
  if (!values.get("[agent] extensions").includes("local_ip")) return {};
  const staticNat = values.get(STATIC_NAT);
  const filters =
    values.get("[securitygroup] enable_security_group") &&
    values.get("[securitygroup] firewall_driver") === "openvswitch";
  if (filters && !staticNat && values.good(STATIC_NAT)) {
    const blamed = values.isSet(STATIC_NAT) ? STATIC_NAT : "[agent] extensions";
    values.refuse(blamed, "local_ip cannot share conntrack with the openvswitch firewall", `Set ${STATIC_NAT} = true`);
  }
  return { localIps: { staticNat } };
}

const IN_PYTHON_AGENT = {
  extension: "local_ip",
  tables: [31],
  actions: /nat\(|learn\(/,
  effect: "this host leads local IPs to its ports now, and a start ends that",
};

export const localIp: Feature = {
  extension: "local_ip",
  options: OPTIONS,
  configure,
  enabled: ({ localIps }) => localIps !== undefined,
  resources: () => [ASSOCIATIONS.type],
  findLoss: (settings, found) => (settings.localIps ? undefined : findExtensionLoss(found, IN_PYTHON_AGENT)),
  create: (context) => new LocalIps(context),
};

// The local_ip extension: an address that leads each host's guests to a port on that same host.
import type { Context, Feature, Manager } from "../../agent/feature.js";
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
import { REPLY_IDLE_SECONDS } from "../../ovs/openflow/actions.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { flowSetOfEach } from "../../pipeline/flow-set.js";
import type { Overdue } from "../../util/backlog.js";
import { compileAdopted, readConversations, type Conversation } from "./adoption.js";
import { ASSOCIATIONS, translationsIn, type Association } from "./associations.js";
import { localIpFlowSets } from "./flows.js";

const STATIC_NAT = "[local_ip] static_nat" as const;
const OPTIONS = {
  [STATIC_NAT]: flag(false, "For the local_ip extension: translate without conntrack. Needed with security groups"),
};
/** The Python agent's flows go on learning until the swap. */
const READ_AGAIN_MS = 250;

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
  private readonly adoption: ServerTask;
  private host: Host | undefined;
  /** Present from a take-over under static NAT until its conversations have timed out. */
  private adopted:
    { table: FoundSwitch["table"]; conversations: Map<string, Conversation>; read?: true; until?: number } | undefined;

  constructor(private readonly context: Context) {
    this.associations = new Replica(ASSOCIATIONS, context.log, context.wake);
    this.pull = context.readTask("get the local IP associations", async (api) => {
      await this.associations.pull(api);
      this.adoption.wake();
    });
    this.adoption = context.hostTask("read the conversations with local IPs", () => this.followAdopted());
  }

  adopt({ pipeline, table }: FoundSwitch): void {
    if (pipeline === "other" && this.context.settings.localIps?.staticNat)
      this.adopted = { table, conversations: new Map() };
  }

  waitingFor(): string | undefined {
    const { failure } = this.pull;
    if (!this.associations.all) return `waiting for the server to list the local IPs${failure ? `: ${failure}` : ""}`;
    return this.adopted && !this.adopted.read ? "reading the conversations with local IPs" : undefined;
  }

  compile(host: Host): Contribution {
    const { bridges, localIps } = this.context.settings;
    const { all = [] } = this.associations;
    this.host = host;
    const flows = host.networks.flatMap((network) =>
      localIpFlowSets(bridges.integration, network, translationsIn(network, all), localIps?.staticNat ?? false),
    );
    if (!this.adopted) return { flows };
    const translations = host.networks.flatMap((network) => translationsIn(network, all));
    const [owner, conversations] = [{ name: "local-ips/adopted" }, [...this.adopted.conversations.values()]];
    return {
      flows: [...flows, flowSetOfEach(owner, conversations, compileAdopted, bridges.integration, translations)],
    };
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

  private async followAdopted(): Promise<void> {
    const { adopted, context } = this;
    if (!adopted || !this.associations.all) return;
    if (context.flowsInForce()) adopted.until ??= performance.now() + 1000 * REPLY_IDLE_SECONDS;
    if (adopted.until === undefined) {
      for (const each of await readConversations(adopted.table)) adopted.conversations.set(JSON.stringify(each), each);
      adopted.read = true;
    } else if (performance.now() >= adopted.until) this.adopted = undefined;
    this.adoption.wake(Math.max(READ_AGAIN_MS, (adopted.until ?? 0) - performance.now()));
    context.wake();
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
    values.get("[securitygroup] enable_security_group") && values.get("[securitygroup] firewall_driver") !== "noop";
  if (filters && !staticNat && values.good(STATIC_NAT)) {
    const blamed = values.isSet(STATIC_NAT) ? STATIC_NAT : "[agent] extensions";
    values.refuse(blamed, "local_ip cannot share conntrack with the security groups", `Set ${STATIC_NAT} = true`);
  }
  return { localIps: { staticNat } };
}

export const localIp: Feature = {
  extension: "local_ip",
  options: OPTIONS,
  configure,
  enabled: ({ localIps }) => localIps !== undefined,
  resources: () => [ASSOCIATIONS.type],
  create: (context) => new LocalIps(context),
};

// SmartNIC ports. The agent runs on the card, where no Nova plugs the ports, so it plugs their representors itself.
import type { Context, Feature, Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { flag } from "../../config/options.js";
import type { Host } from "../../model/host.js";
import type { NeutronReader } from "../../neutron/api.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import { fieldsOf, itemsOf, readPrimitive, type Primitive } from "../../neutron/decode/primitive.js";
import type { Push } from "../../neutron/decode/push.js";
import type { Contribution } from "../../pipeline/contribution.js";
import type { Overdue } from "../../util/backlog.js";
import { pullBindings, VNIC_TYPE, type Bindings } from "./bindings.js";
import { representorRows } from "./rows.js";

const OPTIONS = {
  "[agent] baremetal_smartnic": flag(false, "The agent runs on a SmartNIC, and plugs the representors of its ports"),
};

declare module "../../config/options.js" {
  interface OptionTables {
    smartnic: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly smartnic?: true;
  }
}

class Representors implements Manager {
  readonly recheckMs = RECHECK_MS;
  private readonly task: ServerTask;
  /** Absent until the first answer. */
  private bindings: Bindings | undefined;
  private dueSince: number | undefined = performance.now();
  private invalidations = 0;

  constructor(private readonly context: Context) {
    this.task = context.readTask("get the SmartNIC ports", (api) => this.pull(api));
  }

  compile(host: Host): Contribution {
    return this.bindings ? representorRows(host, this.bindings) : {};
  }

  onPush({ type, objects }: Push): void {
    if (type !== "Port" && type !== "Network") return;
    if (objects.flatMap((raw) => readPrimitive(raw) ?? []).some((object) => this.concerns(object))) this.invalidate();
  }

  invalidate(): void {
    this.dueSince ??= performance.now();
    this.invalidations++;
    this.task.wake();
  }

  syncing(): string | undefined {
    return this.oldestDue()?.what;
  }

  oldestDue(): Overdue | undefined {
    const since = this.dueSince;
    return since === undefined ? undefined : { what: "asking the server for the SmartNIC ports", since };
  }

  /** While a pull is out, a SmartNIC port that is no longer bound here could still be in its answer. */
  private concerns({ id, fields }: Primitive): boolean {
    const bindings = itemsOf(fields.bindings).map(fieldsOf);
    const smart = bindings.filter((binding) => binding?.vnic_type === VNIC_TYPE);
    if (smart.some((binding) => binding?.host === this.context.settings.host)) return true;
    if (this.dueSince !== undefined && smart.length > 0) return true;
    return [...(this.bindings ?? [])].some(
      ([port, it]) => port === id || (typeof it !== "string" && it.networkId === id),
    );
  }

  private async pull(api: NeutronReader): Promise<void> {
    const { invalidations, context } = this;
    if (this.dueSince === undefined) return;
    this.bindings = await pullBindings(api, context.settings.host);
    this.dueSince = invalidations === this.invalidations ? undefined : performance.now();
    context.wake();
  }
}

export const smartnic: Feature = {
  options: OPTIONS,
  configure: (values) => (values.get("[agent] baremetal_smartnic") ? { smartnic: true } : {}),
  enabled: (settings) => settings.smartnic === true,
  agentState: () => ({ baremetal_smartnic: true }),
  create: (context) => new Representors(context),
};

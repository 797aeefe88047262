// br-tun, its tunnel ports and l2population.
import { CAN_FOLLOW, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { Tracer } from "../../agent/tracer.js";
import type { TunnelSettings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import type { Message } from "../../messaging/session.js";
import { isTunnel, type Host, type LocalNetwork } from "../../model/host.js";
import type { Resources } from "../../model/resources.js";
import type { NeutronApi } from "../../neutron/api.js";
import { NOTIFIER } from "../../neutron/rpc.js";
import { writesByRow, type Contribution } from "../../pipeline/contribution.js";
import type { Overdue } from "../../util/backlog.js";
import { readFdbs } from "./adoption.js";
import { decodeNotifications, refuseHuge } from "./decode.js";
import { FdbCache, upOn } from "./fdb-cache.js";
import { FdbRequests } from "./fdb-requests.js";
import { tunnelKey, type TunnelPlan } from "./fdb.js";
import { tunnelFlowSets } from "./flows.js";
import { OPTIONS, resolveTunnels } from "./options.js";
import { tunnelPortChanges, tunnelPortRemovals, tunnelPortsOn, unopenedTunnelPorts } from "./rows.js";
import { L2POPULATION_TOPIC } from "./rpc.js";

class Tunnels implements Manager {
  /** Asking for l2population's tables costs the server a report for each network, and every agent a message. */
  readonly recheckMs = 3_600_000;
  readonly compileAhead = CAN_FOLLOW;
  private readonly fdbs: FdbCache;
  private readonly requests: FdbRequests;
  /** It holds still during a pass, so that the flows name no peer whose tunnel port is yet to be made. */
  private plan: TunnelPlan | undefined;

  readonly tracer: Tracer = {
    remoteMacOf: ({ segment }, address) => {
      const fdb = isTunnel(segment) ? this.plan?.fdbs.get(tunnelKey(segment)) : undefined;
      return [...(fdb?.values() ?? [])].flatMap(({ entries }) => entries).find(({ ip }) => ip === address)?.mac;
    },
    peersOf: (view) =>
      tunnelPortsOn(view.bridges.get(this.context.settings.bridges.tunnel)).map(({ type, peer, row }) => {
        return { address: peer, type, interface: row.name };
      }),
    explain: ({ view, tunnels }) => ({
      outputs: tunnels.flatMap(({ bridge, ofport }) => {
        const port = tunnelPortsOn(view.bridges.get(bridge)).find((each) => each.interface.ofport === ofport);
        return port
          ? { kind: "tunnel", bridge, interface: port.row.name, portId: null, peer: port.peer, vlan: null }
          : [];
      }),
    }),
  };

  constructor(
    private readonly context: Context,
    private readonly settings: TunnelSettings,
  ) {
    this.fdbs = new FdbCache(settings);
    this.requests = new FdbRequests(context, settings, this.fdbs);
    const updates = settings.l2population
      ? { topic: L2POPULATION_TOPIC, host: context.settings.host }
      : { topic: `${NOTIFIER}-tunnel-update` };
    for (const each of [{ topic: `${NOTIFIER}-tunnel-delete` }, updates])
      context.subscribe(each, (message) => this.onMessage(message));
  }

  adopt({ view, outerFlows }: FoundSwitch): void {
    const { tunnel } = this.context.settings.bridges;
    const ports = tunnelPortsOn(view.bridges.get(tunnel));
    const { fdbs, damagedEntries } = readFdbs(outerFlows.get(tunnel) ?? [], ports);
    this.fdbs.adopt(fdbs, ports);
    if (damagedEntries > 0)
      this.context.log.warn(`${damagedEntries} tunnel entries on ${tunnel} lead to no tunnel port`);
  }

  onNetworks(networks: readonly LocalNetwork[], resources: Resources): void {
    this.plan = this.fdbs.plan(networks, upOn(this.context.settings.host, resources));
  }

  compile(host: Host): Contribution {
    const { plan, settings } = this;
    if (plan === undefined) return {};
    return {
      earlyRows: writesByRow(host.view, tunnelPortChanges(host, settings, plan)),
      flows: tunnelFlowSets(host, settings, plan),
      lateRows: tunnelPortRemovals(host, plan),
      unreachable: plan.unreachable,
      failures: unopenedTunnelPorts(host, plan),
    };
  }

  invalidate(): void {
    this.fdbs.invalidate();
  }

  beforeUpReports(api: NeutronApi): Promise<boolean> {
    return this.requests.step(api);
  }

  syncing(): string | undefined {
    return this.requests.askable().size > 0 ? "asking for tunnel peers" : undefined;
  }

  oldestDue(): Overdue | undefined {
    return this.plan && this.requests.oldestDue();
  }

  notes(): string[] {
    return ["Tunnel entries are shown as kept: only a running agent can ask the server for them."];
  }

  private onMessage(message: Message): void {
    const notifications = decodeNotifications(message, this.settings.localIp);
    if (typeof notifications === "string")
      this.context.log.warn(`ignored a message on ${message.topic}: ${notifications}`);
    else for (const each of refuseHuge(notifications)) if (this.fdbs.take(each)) this.context.wake();
  }
}

export const tunnels: Feature = {
  options: OPTIONS,
  configure: (values) => ({ tunnels: resolveTunnels(values) }),
  enabled: (settings) => settings.tunnels !== undefined,
  agentState(settings) {
    const { types, localIp, l2population, arpResponder } = settings.tunnels as TunnelSettings;
    return {
      tunnel_types: types,
      tunneling_ip: localIp,
      l2_population: l2population,
      arp_responder_enabled: arpResponder,
    };
  },
  create: (context) => new Tunnels(context, context.settings.tunnels as TunnelSettings),
};

// Registers this host's tunnel endpoints, and gets each network's l2population table. The only way to ask for a table
// is to report one of the network's ports up, with `refresh_tunnels`.
import type { Context } from "../../agent/feature.js";
import type { TunnelSettings } from "../../config/settings.js";
import { isTunnel, type PortConfig, type Role, type TunnelSegment } from "../../model/host.js";
import type { Uuid } from "../../model/values.js";
import type { NeutronApi } from "../../neutron/api.js";
import type { LocalPort } from "../../ports/port-table.js";
import { isEffective } from "../../ports/state.js";
import { UP_BATCH } from "../../ports/up-reporter.js";
import { Backlog, oldestOf, type Overdue } from "../../util/backlog.js";
import type { FdbCache } from "./fdb-cache.js";
import { peersOf, reviewFdb } from "./fdb-review.js";
import { tunnelKey, withPeers, type Fdb } from "./fdb.js";
import { L2POPULATION_TOPIC, syncTunnels } from "./rpc.js";

const TRIES = 3;

/** A network that lacks its table, and the port through which to ask for it. */
interface Request extends Pick<PortConfig, "portId" | "networkId" | "role"> {
  readonly local: LocalPort;
  readonly segment: TunnelSegment;
}

export class FdbRequests {
  /** By network: how often in a row the server has owed a table and sent none. */
  private readonly tries = new Map<string, number>();
  private readonly endpoints = new Backlog<string>((type) => `registering this host's ${type} endpoint`);
  private readonly networks = new Backlog<Uuid>((id) => `asking for the tunnel peers of network ${id}`);

  constructor(
    private readonly context: Context,
    private readonly settings: TunnelSettings,
    private readonly fdbs: FdbCache,
  ) {}

  /** The networks that lack their tables, and have a port through which they can ask. */
  askable(): Set<Uuid> {
    const networks = new Set<Uuid>();
    for (const local of this.lacking()) {
      const { networkId, role } = local.state.config as PortConfig;
      if (networks.has(networkId)) continue;
      if (role === "incoming" ? isEffective(local.state) : this.context.upReports.canReport(local))
        networks.add(networkId);
    }
    return networks;
  }

  oldestDue(): Overdue | undefined {
    this.networks.replace(this.askable());
    this.endpoints.replace(new Set(this.fdbs.unregistered));
    return oldestOf([this.endpoints.oldest(), this.networks.oldest()]);
  }

  /** Makes the most urgent call. Returns whether there was one. */
  async step(api: NeutronApi): Promise<boolean> {
    const { retries } = this.context.upReports;
    const type = this.fdbs.unregistered.find((name) => !retries.has(name));
    if (type !== undefined) {
      const sync = syncTunnels.bind(undefined, api, this.context.settings.host, type, this.settings.localIp);
      await retries.attempt([type], () =>
        this.fdbs.register(type, async () => (await sync()).map((it) => it.ip_address)),
      );
      return true;
    }
    const requests = this.requests();
    const incoming = requests.find(({ role }) => role === "incoming");
    const subjectOf = ({ portId, networkId }: Request): Uuid => (retries.hasFailed(portId) ? portId : networkId);
    const batch = incoming ? [incoming] : retries.pick(requests, subjectOf, UP_BATCH);
    const networkIds = batch.map(({ networkId }) => networkId);
    for (const id of networkIds) this.networks.try(id);
    if (incoming) await retries.attempt(networkIds, () => this.derive(api, incoming));
    else if (batch.length > 0)
      await retries.attempt(
        networkIds,
        () => this.ask(api, batch),
        batch.map(({ portId }) => portId),
      );
    return batch.length > 0;
  }

  private lacking(): LocalPort[] {
    if (!this.fdbs.needsTables) return [];
    return this.context.ports.all.filter(
      ({ state: { config } }) => config && isTunnel(config.segment) && this.fdbs.needsTable(config.segment),
    );
  }

  /** One for each network. The server is surest to answer for a port that is bound here, and never does for a target. */
  private requests(): Request[] {
    const { upReports } = this.context;
    const lacking = this.lacking();
    const inRole = (role: Role, ports: readonly LocalPort[]): LocalPort[] =>
      ports.filter(({ state }) => state.config?.role === role);
    const [reportable, incoming] = [
      upReports.candidates(lacking),
      inRole("incoming", lacking).filter(({ state }) => isEffective(state)),
    ];
    const requests = new Map<string, Request>();
    for (const local of [...inRole("bound", reportable), ...inRole("standby", reportable), ...incoming]) {
      const { portId, networkId, role, segment } = local.state.config as PortConfig & { segment: TunnelSegment };
      if (!requests.has(tunnelKey(segment)))
        requests.set(tunnelKey(segment), { local, portId, networkId, role, segment });
    }
    return [...requests.values()].filter(({ networkId }) => !upReports.retries.has(networkId));
  }

  private async ask(api: NeutronApi, requests: readonly Request[]): Promise<void> {
    const { upReports, flush } = this.context;
    const questions = requests.map((request) => ({ request, finish: this.fdbs.beginQuestion(request.segment) }));
    const asked = await upReports.report(
      api,
      requests.map(({ local }) => local),
      true,
    );
    // The server publishes a table before it replies, so our marker comes back behind every table that it has sent.
    if (asked.size > 0) await flush(L2POPULATION_TOPIC);
    for (const { request, finish } of questions) {
      if (!asked.has(request.portId)) continue;
      await upReports.retries.attempt([request.networkId], () =>
        finish((inUse, received) => this.review(api, request, inUse, received)),
      );
    }
  }

  /**
   * The server sends no table to the target of a migration until its binding is active, by when the guest has sent its
   * RARP. So the table is worked out from the network's ports. That only adds entries: the server's table decides later.
   */
  private async derive(api: NeutronApi, { networkId, segment }: Request): Promise<void> {
    const finish = this.fdbs.beginQuestion(segment);
    const [tunnels, ports] = await Promise.all([
      syncTunnels(api, this.context.settings.host, segment.type, this.settings.localIp),
      api.pullNetworkPorts(networkId, this.context.cache.resources.ports),
    ]);
    const endpoints = new Map(tunnels.flatMap(({ host, ip_address }) => (host ? [[host, ip_address]] : [])));
    await finish((inUse) => Promise.resolve(withPeers(inUse, peersOf(ports, endpoints))));
  }

  /** Returns the table to use, or nothing if it is to be asked for again. */
  private async review(
    api: NeutronApi,
    { networkId, segment }: Request,
    inUse: Fdb,
    received: Fdb | undefined,
  ): Promise<Fdb | undefined> {
    const { settings, cache, log, upReports } = this.context;
    const fdb = await reviewFdb(
      settings.host,
      () => api.pullNetworkPorts(networkId, cache.resources.ports),
      inUse,
      received,
    );
    const key = tunnelKey(segment);
    const tries = (this.tries.get(key) ?? 0) + 1;
    if (fdb === undefined && tries < TRIES) {
      this.tries.set(key, tries);
      upReports.retries.add(networkId);
      return undefined;
    }
    this.tries.delete(key);
    if (fdb === undefined)
      log.warn(`The server sends no l2population table for network ${networkId}. Its entries are kept`);
    return fdb ?? inUse;
  }
}

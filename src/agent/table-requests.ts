// Gets each tunnel network's l2population table. The only way to ask for one is to report one of the network's ports up.
import { withPeers, type Endpoint, type FdbTable } from "../model/fdb.js";
import { isTunnel, tunnelKey, type TunnelSegment, type Wiring } from "../model/host.js";
import type { Port } from "../model/objects.js";
import type { Ip, Uuid } from "../model/values.js";
import { activeBinding, isDistributed, isSwitched } from "../model/wiring.js";
import { reviewTable } from "./fdb-review.js";
import type { Peers, Review } from "./peers.js";
import type { Plug } from "./readiness.js";
import type { Rests } from "./rests.js";
import type { World } from "./world.js";

const TRIES = 3;

/** A network that lacks its table, and a port of it. */
export interface TableRequest {
  readonly plug: Plug;
  readonly portId: Uuid;
  readonly networkId: Uuid;
  readonly segment: TunnelSegment;
}

/** Where a port is running. One that migrates is DOWN, but runs on. */
function hostsOf(port: Port): string[] {
  if (isDistributed(port)) return port.distributedBindings.flatMap((it) => (it.status === "ACTIVE" ? it.host : []));
  const binding = activeBinding(port);
  if (binding === undefined || !isSwitched(binding)) return [];
  return port.status === "ACTIVE" || binding.migratingTo !== undefined ? [binding.host] : [];
}

/** What l2population would say of these ports, given the other hosts' addresses. */
export function peersOf(ports: readonly Port[], endpoints: ReadonlyMap<string, Ip>): (Endpoint & { peer: Ip })[] {
  return ports.flatMap((port) => {
    // A router's MAC may be on several hosts, and a migrating guest's is about to move. Flooding finds both.
    const settled = !port.deviceOwner.startsWith("network:") && activeBinding(port)?.migratingTo === undefined;
    const entries = settled ? port.fixedIps.map(({ ip }) => ({ mac: port.mac, ip })) : [];
    return hostsOf(port).flatMap((host) => {
      const peer = endpoints.get(host);
      return peer === undefined ? [] : { peer, floods: true, entries };
    });
  });
}

export class TableRequests {
  /** By network: how often in a row the server owed a table and sent none. */
  private readonly tries = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly peers: Peers,
    private readonly rests: Rests,
  ) {}

  /** Those whose networks lack their tables. */
  lackedBy(plugs: readonly Plug[]): Plug[] {
    if (!this.peers.needsTables) return [];
    return plugs.filter(({ wiring }) => wiring && isTunnel(wiring.segment) && this.peers.needsTable(wiring.segment));
  }

  /** One for each network that lacks its table, through the first of its plugs. */
  wantedBy(plugs: readonly Plug[]): TableRequest[] {
    const requests = new Map<string, TableRequest>();
    for (const plug of this.lackedBy(plugs)) {
      const { portId, networkId, segment } = plug.wiring as Wiring & { segment: TunnelSegment };
      if (requests.has(tunnelKey(segment))) continue;
      requests.set(tunnelKey(segment), { plug, portId, networkId, segment });
    }
    return [...requests.values()];
  }

  /** `reportUp` reports the requests' ports with `refresh_tunnels`, and returns those that the server accepted. */
  async ask(requests: readonly TableRequest[], reportUp: () => Promise<ReadonlySet<Uuid>>): Promise<void> {
    const questions = requests.map((request) => ({ request, finish: this.peers.beginQuestion(request.segment) }));
    const asked = await reportUp();
    // The server publishes a table before it replies, so the marker comes back behind every table that was sent.
    if (asked.size > 0) await this.world.link.flushFdb();
    for (const { request, finish } of questions) {
      if (!asked.has(request.portId)) continue;
      const review: Review = (inUse, received) => this.review(request, inUse, received);
      await this.rests.attempt([request.networkId], () => finish(review));
    }
  }

  /**
   * The server sends no table to the target of a migration until its binding is active, by when the guest has sent its
   * RARP. So the table is worked out from the network's ports. That only adds: the server's own has the last word.
   */
  async derive({ networkId, segment }: TableRequest, localIp: Ip): Promise<void> {
    const { api } = this.world.link;
    const finish = this.peers.beginQuestion(segment);
    const [endpoints, ports] = await Promise.all([
      api.tunnelEndpoints(segment.type, localIp),
      api.pullNetworkPorts(networkId, this.world.mirror.cloud.ports),
    ]);
    await finish((inUse) => Promise.resolve(withPeers(inUse, peersOf(ports, endpoints))));
  }

  /** The table to use, or nothing if it is to be asked for again. */
  private async review(
    { networkId, segment }: TableRequest,
    inUse: FdbTable,
    received: FdbTable | undefined,
  ): Promise<FdbTable | undefined> {
    const table = await reviewTable(this.world, networkId, inUse, received);
    const key = tunnelKey(segment);
    const tries = (this.tries.get(key) ?? 0) + 1;
    if (table === undefined && tries < TRIES) {
      this.tries.set(key, tries);
      this.rests.add(networkId);
      return undefined;
    }
    this.tries.delete(key);
    if (table === undefined) {
      this.world.log.warn(`The server sends no l2population table for network ${networkId}. Its entries are kept`);
    }
    return table ?? inUse;
  }
}
